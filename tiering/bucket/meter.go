package bucket

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/varvelog/varve/base/metrics"
)

// Metered returns b with its requests counted. Every retry and every page of a listing is a billed request, and those
// are made below the Bucket interface. So the counters are passed down in the context.
func Metered(b Bucket, counters *metrics.Bucket) Bucket { return metered{b, counters} }

type metered struct {
	Bucket
	counters *metrics.Bucket
}

type meterKey struct{}

func (m metered) with(ctx context.Context) context.Context {
	return context.WithValue(ctx, meterKey{}, m.counters)
}

func (m metered) Put(ctx context.Context, key string, body Body) error {
	return m.Bucket.Put(m.with(ctx), key, body)
}

func (m metered) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	return m.Bucket.ReadAt(m.with(ctx), key, into, offset)
}

func (m metered) ReadPieces(ctx context.Context, key string, pieces [][]byte, offset int64) error {
	return m.Bucket.ReadPieces(m.with(ctx), key, pieces, offset)
}

func (m metered) Get(ctx context.Context, key string) ([]byte, error) {
	return m.Bucket.Get(m.with(ctx), key)
}

func (m metered) List(ctx context.Context, prefix, startAfter string) iter.Seq2[Object, error] {
	return m.Bucket.List(m.with(ctx), prefix, startAfter)
}

func (m metered) Delete(ctx context.Context, keys []string) error {
	return m.Bucket.Delete(m.with(ctx), keys)
}

// countAttempt counts a request, if ctx comes from a metered bucket.
func countAttempt(ctx context.Context, op metrics.Operation, began time.Time, err error) {
	if counters, ok := ctx.Value(meterKey{}).(*metrics.Bucket); ok {
		failed := err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(ctx.Err(), context.Canceled)
		counters.Attempted(op, time.Since(began), failed)
	}
}

func countBytes(ctx context.Context, op metrics.Operation, bytes int64) {
	if counters, ok := ctx.Value(meterKey{}).(*metrics.Bucket); ok {
		counters.Moved(op, bytes)
	}
}
