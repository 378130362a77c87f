package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// leaveTimeout bounds the wait to leave a group. After that, the session's timeout frees the partitions.
const leaveTimeout = 5 * time.Second

// readAsMember joins the group with the classic protocol, reads the partitions that it is assigned, and commits after
// each flush of the sink.
func (r *consumer) readAsMember(ctx context.Context) (err error) {
	// The member outlives ctx, so that it can leave the group after Ctrl-C.
	membership, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	r.mu.Lock() // The callbacks use r.kgo, and may begin before it is set.
	r.kgo, err = r.client.NewKgoClient(append(r.fetchOptions(),
		kgo.WithContext(membership),
		kgo.ConsumerGroup(r.Group),
		kgo.ConsumeTopics(r.Topic),
		kgo.Balancers(kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		kgo.SessionTimeout(10*time.Second),
		kgo.HeartbeatInterval(time.Second),
		kgo.RebalanceTimeout(30*time.Second),
		kgo.MetadataMaxAge(5*time.Second), // This is how soon added partitions are noticed.
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), // What was polled is printed and committed before its partition moves.
		kgo.OnPartitionsAssigned(r.onAssigned),
		kgo.AdjustFetchOffsetsFn(r.onOffsetsFetched),
		kgo.OnPartitionsRevoked(r.onRevoked),
		kgo.OnPartitionsLost(r.onRevoked),
	)...)
	r.mu.Unlock()
	if err != nil {
		return err
	}
	defer func() {
		defer time.AfterFunc(leaveTimeout, abandon).Stop()
		r.kgo.CloseAllowingRebalance()
	}()
	return r.run(ctx)
}

// commit commits what the sink has flushed, if there is a group, and reports whether the reading is finished. It does
// so even after Ctrl-C, or the next run would repeat those records.
func (r *consumer) commit(ctx context.Context) (finished bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Group == "" || r.assignErr != nil || len(r.next) == 0 || maps.Equal(r.next, r.committed) {
		return r.finished(), r.assignErr
	}
	member, generation := r.kgo.GroupMetadata()
	err = r.client.commit(context.WithoutCancel(ctx), r.Group, member, generation, groupOffsets{r.Topic: r.next})
	r.committed = maps.Clone(r.next)
	if endsGeneration(err) {
		// The partitions are no longer this member's, and their next owner starts from the previous commit.
		r.next = nil
		r.kgo.ForceRebalance()
		return r.finished(), nil
	}
	return r.finished(), err
}

// onAssigned notes an assignment of no partitions, for which kgo does not call onOffsetsFetched.
func (r *consumer) onAssigned(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kgo.ResumeFetchPartitions(assigned) // They may have been finished and paused in an earlier generation.
	if len(assigned[r.Topic]) == 0 {
		r.next = map[int32]int64{}
	}
}

// onOffsetsFetched is given the group's offsets in the assigned partitions, and returns those to start at.
func (r *consumer) onOffsetsFetched(ctx context.Context, fetched kgoOffsets) (kgoOffsets, error) {
	committed := map[int32]int64{}
	for p, offset := range fetched[r.Topic] {
		if at := offset.EpochOffset().Offset; at >= 0 {
			committed[p] = at
		}
	}
	starts, err := r.assign(ctx, sortedKeys(fetched[r.Topic]), committed)
	if err != nil && ctx.Err() == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.assignErr = err
	}
	return starts, err
}

func (r *consumer) onRevoked(context.Context, *kgo.Client, map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = nil
}

// lastingGroupError returns nil for an error that kgo gets over by joining the group again.
func (r *consumer) lastingGroupError(err error) error {
	err = reword(err)
	if errors.Is(err, kerr.InconsistentGroupProtocol) {
		return fmt.Errorf("the members of group %q use another protocol or assignor than range or roundrobin; "+
			"stop them, or use another group", r.Group)
	}
	if _, refused := errors.AsType[*kerr.Error](err); !refused || transient(err) || endsGeneration(err) {
		return nil
	}
	return err
}

// endsGeneration reports whether err means that the group has rebalanced, or is about to.
func endsGeneration(err error) bool {
	code, _ := errors.AsType[*kerr.Error](err)
	return code == kerr.RebalanceInProgress || code == kerr.IllegalGeneration || code == kerr.UnknownMemberID
}
