package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// ErrGroupsFull refuses a request that would take the members of all groups past Config.MaxGroupStateBytes.
var ErrGroupsFull = errors.New("the cluster has no room for more group members")

// remoteUsage is the stored size of the groups that other brokers coordinate.
// It counts toward the limit, since any broker may come to coordinate them all.
type remoteUsage struct {
	bytes atomic.Int64
	// measuredAt is in Unix nanoseconds.
	measuredAt atomic.Int64
}

// admitMember refuses a request that would add size bytes to a group when there
// is no room. Members that have joined may use half as much again, so that
// their groups can still rebalance when new members are being refused.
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

// remoteBytes lets one caller at a time renew an old measure. The others use it as it is.
func (c *Coordinator) remoteBytes(ctx context.Context) int64 {
	var led []int64
	for _, seat := range c.member.View().Shards {
		if seat.Leader == c.member.ID() {
			led = append(led, seat.ID)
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
