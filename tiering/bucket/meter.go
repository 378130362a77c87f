package bucket

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/base/metrics"
)

func (s *store) Metered(counters *metrics.Bucket) Bucket {
	metered := *s
	metered.counters = counters
	return &metered
}

func (s *store) countAttempt(ctx context.Context, op metrics.Operation, began time.Time, err error) {
	if s.counters != nil {
		failed := err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(ctx.Err(), context.Canceled)
		s.counters.Attempted(op, time.Since(began), failed)
	}
}

func (s *store) countBytes(op metrics.Operation, bytes int64) {
	if s.counters != nil {
		s.counters.Moved(op, bytes)
	}
}
