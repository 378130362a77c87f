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

// Next records a bucket serial above all others. Any copy of the database that has it also has everything that had
// committed before the call.
func (s BucketSerialStore) Next(ctx context.Context) (model.BucketSerial, error) {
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

// Lowest returns the number of the oldest serial that is kept, or 0.
func (s BucketSerialStore) Lowest(ctx context.Context) (number int64, err error) {
	err = s.pool.QueryRow(ctx, `SELECT coalesce(min(serial), 0) FROM bucket_serials`).Scan(&number)
	if err != nil && sqlState(err) != stateUndefinedTable {
		return 0, fmt.Errorf("read the bucket's serials: %w", err)
	}
	return number, nil
}

// serialAgeSQL returns no row for an unknown serial. One below all that are kept counts as known and old, because
// serials are forgotten only after a much later one has reached the bucket.
const serialAgeSQL = `
SELECT now() - recorded_at FROM bucket_serials WHERE serial = $1 AND session = $2
UNION ALL SELECT '1 year' WHERE $1 < (SELECT min(serial) FROM bucket_serials)`

// Age returns how long ago this database recorded the serial, and false if it never did.
func (s BucketSerialStore) Age(ctx context.Context, serial model.BucketSerial) (time.Duration, bool, error) {
	var age time.Duration
	err := s.pool.QueryRow(ctx, serialAgeSQL, serial.Number, serial.Session).Scan(&age)
	if errors.Is(err, pgx.ErrNoRows) && !s.readOnly {
		// This may be the old primary after a failover, which is no reason to stop the broker. An old primary cannot
		// commit, so the serial counts as unknown only after a write has succeeded.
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

// ListBelow returns up to 1,000 serials below number, oldest first.
func (s BucketSerialStore) ListBelow(ctx context.Context, number int64) ([]model.BucketSerial, error) {
	return queryStructs[model.BucketSerial](ctx, s.connections, "read the bucket's old serials",
		`SELECT serial, session FROM bucket_serials WHERE serial < $1 ORDER BY serial LIMIT 1000`, number)
}

// Forget drops the serials up to and including number.
func (s BucketSerialStore) Forget(ctx context.Context, number int64) error {
	return s.exec(ctx, "forget the bucket's old serials", `DELETE FROM bucket_serials WHERE serial <= $1`, number)
}
