package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/metadata/model"
)

// ErrOffsetsFull refuses a commit that would take the cluster's offsets past Config.MaxOffsetBytes.
var ErrOffsetsFull = errors.New("the cluster has no room for more group offsets")

const (
	// A broker measures the stored offsets again each time that it has admitted 1/measuresPerLimit of the limit. That
	// is therefore how far each broker can take the cluster past the limit.
	measuresPerLimit = 16
	// measurePause is the least time between measurements that are made for any other reason.
	measurePause = 2 * time.Second
)

// offsetUsage estimates the bytes of the cluster's offsets, so that few commits cost a query.
type offsetUsage struct {
	// lock guards the other fields, and is held while Postgres is measured. It is a channel so that a wait for it can
	// time out.
	lock chan struct{}
	// measured is the last measurement. admitted counts each commit since then as if all its offsets were new.
	measured, admitted int64
	measuredAt         time.Time
}

// admitOffsets refuses a commit that would take the cluster's offsets past their limit. A group can always replace the
// offsets that it already has.
func (c *Coordinator) admitOffsets(ctx context.Context, groupID string, offsets []model.GroupOffset) error {
	size := model.OffsetBytes(groupID, offsets)
	if size == 0 {
		return nil
	}
	// Commits whose clients have timed out are still queued, and count too.
	if c.writer.queuedOffsetBytes() >= memory.QueuedOffsets {
		return errUnavailable
	}
	refusal, err := query(ctx, c, func(ctx context.Context) (bool, error) {
		if fits, err := c.reserveOffsetBytes(ctx, size, false); fits || err != nil {
			return false, err
		}
		if grows, err := c.offsets.WouldGrow(ctx, groupID, offsets); !grows || err != nil {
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

// reserveOffsetBytes counts size more bytes if they fit, and reports whether they did. With recent, it first renews a
// measurement that is older than measurePause, since offsets may have been deleted.
func (c *Coordinator) reserveOffsetBytes(ctx context.Context, size int64, recent bool) (bool, error) {
	u, limit := &c.offsetUsage, c.config.MaxOffsetBytes
	select {
	case u.lock <- struct{}{}:
		defer func() { <-u.lock }()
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

// ErrGroupsFull refuses a request that would take the members of all groups past Config.MaxGroupStateBytes.
var ErrGroupsFull = errors.New("the cluster has no room for more group members")

// remoteUsage is the stored size of the groups that other brokers coordinate. It counts toward the limit, since any
// broker may come to coordinate them all.
type remoteUsage struct {
	bytes atomic.Int64
	// measuredAt is in Unix nanoseconds.
	measuredAt atomic.Int64
}

// admitMember refuses a request whose size would take the state of all groups past its limit. Members that have already
// joined may use half as much again, so that their groups can still rebalance while new members are refused.
func (c *Coordinator) admitMember(ctx context.Context, size int64, isNew bool) error {
	if size == 0 {
		return nil
	}
	limit := c.config.MaxGroupStateBytes
	if isNew {
		size += c.remoteBytes(ctx)
	} else {
		limit += limit / 2
	}
	for i := range c.shards {
		size += c.shards[i].bytes.Load()
	}
	if size > limit {
		return fmt.Errorf("%w: their subscriptions and assignments may take %d MiB, so stop unused consumers",
			ErrGroupsFull, c.config.MaxGroupStateBytes>>20)
	}
	return nil
}

// remoteBytes returns the remoteUsage. If that is old, one caller measures it again while the others use the old
// figure.
func (c *Coordinator) remoteBytes(ctx context.Context) int64 {
	var led []int64
	for _, leadership := range c.member.View().Shards {
		if leadership.Leader == c.member.ID() {
			led = append(led, leadership.ID)
		}
	}
	if len(led) == model.GroupShards {
		return 0
	}
	u, now := &c.remoteUsage, time.Now().UnixNano()
	if last := u.measuredAt.Load(); time.Duration(now-last) > measurePause && u.measuredAt.CompareAndSwap(last, now) {
		n, err := query(ctx, c, func(ctx context.Context) (int64, error) { return c.groups.BytesOutside(ctx, led) })
		if err == nil {
			u.bytes.Store(n)
		}
	}
	return u.bytes.Load()
}
