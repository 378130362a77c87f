// Package compaction keeps the bucket tidy: it deletes the objects that nothing
// can reference again.
package compaction

import (
	"context"
	"time"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
)

const (
	garbageBatch = 1000
	// A broker that dies with a batch leaves it to the others after this long.
	garbageHold = time.Minute
)

// Collector deletes garbage once it has waited out the grace period, in which
// readers that knew of an object finish with it.
type Collector struct {
	Store  *metadata.Store
	Bucket bucket.Bucket
	Grace  time.Duration
	// CheckTenancy must succeed before each batch of deletes.
	CheckTenancy func(context.Context) error
}

// Collect deletes all garbage that is due. With none, it sends the bucket nothing.
func (c Collector) Collect(ctx context.Context) error {
	for {
		keys, err := c.Store.ClaimGarbage(ctx, c.Grace, garbageHold, garbageBatch)
		if err != nil || len(keys) == 0 {
			return err
		}
		if err := c.CheckTenancy(ctx); err != nil {
			return err
		}
		if err := c.Bucket.Delete(ctx, keys); err != nil {
			return err
		}
		if err := c.Store.ForgetGarbage(ctx, keys); err != nil {
			return err
		}
	}
}
