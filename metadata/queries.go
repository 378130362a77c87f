package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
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
