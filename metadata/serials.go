package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// BucketSerialStore records the serials by which a broker notices a database that is behind its bucket.
type BucketSerialStore struct{ *connections }

// NextSerial records a serial above all others. A database that has it also has
// everything that had committed before the call.
func (s BucketSerialStore) NextSerial(ctx context.Context) (model.BucketSerial, error) {
	serial := model.BucketSerial{Session: s.id}
	for {
		err := s.pool.QueryRow(ctx, `
INSERT INTO bucket_serials (serial, session) SELECT coalesce(max(serial), 0) + 1, $1 FROM bucket_serials
RETURNING serial`, s.id).Scan(&serial.Number)
		if err == nil {
			return serial, nil
		}
		if sqlState(err) != stateUniqueViolation {
			return model.BucketSerial{}, fmt.Errorf("record a serial for the bucket: %w", err)
		}
	}
}

// LowestSerial returns the number of the oldest serial that is kept, or 0.
func (s BucketSerialStore) LowestSerial(ctx context.Context) (number int64, err error) {
	err = s.pool.QueryRow(ctx, `SELECT coalesce(min(serial), 0) FROM bucket_serials`).Scan(&number)
	if err != nil && sqlState(err) != stateUndefinedTable {
		return 0, fmt.Errorf("read the bucket's serials: %w", err)
	}
	return number, nil
}

// A serial below all that are kept has been forgotten, which happens only after
// a much later one has reached the bucket.
const serialAgeSQL = `
SELECT now() - recorded_at FROM bucket_serials WHERE serial = $1 AND session = $2
UNION ALL SELECT '1 year' WHERE $1 < (SELECT min(serial) FROM bucket_serials)`

// SerialAge returns how long ago this database recorded the serial, and false if it never did.
func (s BucketSerialStore) SerialAge(ctx context.Context, serial model.BucketSerial) (age time.Duration, known bool, err error) {
	err = s.pool.QueryRow(ctx, serialAgeSQL, serial.Number, serial.Session).Scan(&age)
	if errors.Is(err, pgx.ErrNoRows) && !s.readOnly {
		// An old primary knows nothing that happened after a failover, and cannot commit.
		if _, err := s.pool.Exec(ctx, lockClusterSQL); err != nil {
			return 0, false, fmt.Errorf("look up the bucket's serial: %w", err)
		}
		err = s.pool.QueryRow(ctx, serialAgeSQL, serial.Number, serial.Session).Scan(&age)
	}
	switch {
	case errors.Is(err, pgx.ErrNoRows) || sqlState(err) == stateUndefinedTable:
		return 0, false, nil
	case err != nil:
		return 0, false, fmt.Errorf("look up the bucket's serial: %w", err)
	}
	return age, true, nil
}

// SerialsBelow returns the oldest of the serials that are kept below number.
func (s BucketSerialStore) SerialsBelow(ctx context.Context, number int64) ([]model.BucketSerial, error) {
	rows, _ := s.pool.Query(ctx,
		`SELECT serial, session FROM bucket_serials WHERE serial < $1 ORDER BY serial LIMIT 1000`, number)
	serials, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.BucketSerial])
	if err != nil {
		return nil, fmt.Errorf("read the bucket's old serials: %w", err)
	}
	return serials, nil
}

// ForgetSerials drops the serials up to and including number.
func (s BucketSerialStore) ForgetSerials(ctx context.Context, number int64) error {
	if _, err := s.pool.Exec(ctx, `DELETE FROM bucket_serials WHERE serial <= $1`, number); err != nil {
		return fmt.Errorf("forget the bucket's old serials: %w", err)
	}
	return nil
}
