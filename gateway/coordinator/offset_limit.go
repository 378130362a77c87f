package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// ErrOffsetsFull refuses a commit that would take the cluster's offsets past Config.MaxOffsetBytes.
var ErrOffsetsFull = errors.New("the cluster has no room for more group offsets")

const (
	// A broker measures again once it has admitted this fraction of the limit,
	// which is therefore how far each broker can take the cluster past it.
	measuresPerLimit = 16
	// Refusals cause a new measure no more often than this.
	measurePause = 2 * time.Second
	// maxQueuedOffsetBytes bounds the commits that wait for Postgres, those that have timed out included.
	maxQueuedOffsetBytes = 32 << 20
)

// offsetUsage estimates the bytes of the cluster's offsets, so that few commits cost a query.
type offsetUsage struct {
	// turn guards the rest, and is held during a measure.
	turn chan struct{}
	// admitted counts each commit since the measure as if all its offsets were new.
	measured, admitted int64
	measuredAt         time.Time
}

// admitOffsets refuses a commit that would store more than the cluster has room
// for. However full it is, a group can move the offsets that it has.
func (c *Coordinator) admitOffsets(ctx context.Context, groupID string, offsets []model.GroupOffset) error {
	size := model.OffsetBytes(groupID, offsets)
	if size == 0 {
		return nil
	}
	if c.writer.queuedOffsetBytes() >= maxQueuedOffsetBytes {
		return errUnavailable
	}
	refusal, err := query(ctx, c, func(ctx context.Context) (bool, error) {
		if fits, err := c.reserveOffsetBytes(ctx, size, false); fits || err != nil {
			return false, err
		}
		if grows, err := c.offsets.WouldGrow(ctx, groupID, offsets); !grows {
			return false, err
		}
		fits, err := c.reserveOffsetBytes(ctx, size, true)
		return !fits, err
	})
	if refusal {
		return fmt.Errorf("%w: they may take %d MiB, so delete unused groups or commit less metadata",
			ErrOffsetsFull, c.config.MaxOffsetBytes>>20)
	}
	return err
}

// reserveOffsetBytes reports whether size more bytes fit. With recent, the
// estimate must rest on a recent measure, since offsets may have been deleted.
func (c *Coordinator) reserveOffsetBytes(ctx context.Context, size int64, recent bool) (bool, error) {
	u, limit := &c.offsetUsage, c.config.MaxOffsetBytes
	select {
	case u.turn <- struct{}{}:
		defer func() { <-u.turn }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	outdated := u.measuredAt.IsZero() || u.admitted > limit/measuresPerLimit
	if outdated || recent && time.Since(u.measuredAt) > measurePause {
		measured, err := c.offsets.StoredBytes(ctx)
		if err != nil {
			return false, err
		}
		u.measured, u.admitted, u.measuredAt = measured, 0, time.Now()
	}
	if u.measured+u.admitted+size > limit {
		return false, nil
	}
	u.admitted += size
	return true, nil
}
