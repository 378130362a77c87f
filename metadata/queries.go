package metadata

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// failedTo puts the action that was attempted, such as "claim garbage", in front of an error. It returns nil for nil.
func failedTo(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", action, err)
}

// exec runs a statement whose result does not matter. Here and below, action is as for failedTo.
func (s *connections) exec(ctx context.Context, action, sql string, args ...any) error {
	_, err := s.pool.Exec(ctx, sql, args...)
	return failedTo(action, err)
}

// queryStructs runs a query whose columns are the fields of T, in order.
func queryStructs[T any](ctx context.Context, s *connections, action, sql string, args ...any) ([]T, error) {
	rows, _ := s.pool.Query(ctx, sql, args...)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[T])
	return found, failedTo(action, err)
}

// queryValues runs a query of one column.
func queryValues[T any](ctx context.Context, s *connections, action, sql string, args ...any) ([]T, error) {
	rows, _ := s.pool.Query(ctx, sql, args...)
	found, err := pgx.CollectRows(rows, pgx.RowTo[T])
	return found, failedTo(action, err)
}

// nobodySQL is the zero model.SessionID. A row has NULL in its place.
const nobodySQL = `'00000000-0000-0000-0000-000000000000'`

// queueRow adds a query of one row to batch. Its columns are scanned into the pointers of into when the batch is sent.
func queueRow(batch *pgx.Batch, into []any, sql string, args ...any) {
	batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(into...) })
}

// queueRows adds a query to batch. Its rows are appended to into when the batch is sent.
func queueRows[T any](batch *pgx.Batch, into *[]T, scan pgx.RowToFunc[T], sql string, args ...any) {
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		*into, err = pgx.AppendRows(*into, rows, scan)
		return err
	})
}

// collectMap reads rows of two columns, a key and a value.
func collectMap[K comparable, V any](rows pgx.Rows) (map[K]V, error) {
	found := map[K]V{}
	var key K
	var value V
	_, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
		found[key] = value
		return nil
	})
	return found, err
}

// column picks one field of every item. Statements take many rows as parallel arrays, one for each column.
func column[T, V any](items []T, field func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

// These are the SQLSTATE codes that this package acts on.
const (
	stateUniqueViolation = "23505"
	stateBadPassword     = "28P01"
	stateBadLogin        = "28000"
	stateNoDatabase      = "3D000"
	stateNoPrivilege     = "42501"
	stateReadOnly        = "25006"
	stateDuplicateTable  = "42P07"
	stateUndefinedTable  = "42P01"
	stateUndefinedColumn = "42703"
	stateLockTimeout     = "55P03"
	stateDeadlock        = "40P01"
	stateNoSchema        = "3F000"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}
