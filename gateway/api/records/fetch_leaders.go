package records

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/plans"
	"github.com/varvelog/varve/gateway/quota"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// A Fetch for a leader in another zone is not passed on. This file asks the leaders for plans instead, which
// fetch_plans.go makes at their end. fetch_read.go then reads what the plans refer to.

const (
	// maxAsks allows for a plan whose segments are empty, then one that cannot be read, and then one with the bytes.
	maxAsks = 3
	// Decoded, a plan's pointers take up to planGrowth times their size on the wire, and maxDecodedBytes in all.
	planGrowth      = 8
	maxDecodedBytes = 2 << 20
)

// otherLeader is the part of a fetch that one other broker leads.
type otherLeader struct {
	broker *model.Broker
	// request has its partitions, and places says where each of them is in the fetch.
	request plans.Request
	places  []placeInFetch
	// asked is set while the leader owes an answer on stream, which is nil if it could not be reached.
	asked  bool
	stream *plans.Stream
	// answer is nil if the last request has failed.
	answer *plans.Answer
}

type placeInFetch struct {
	wanted int
	// id is the partition's in Postgres, and topic the name of its topic.
	id    int64
	topic string
}

// remoteRead is the read of a partition that another broker leads.
type remoteRead struct {
	tiering.PlanRead
	topic string
	// asked is in the request to that leader.
	asked *plans.Wanted
}

// crossesZones reports whether any of a request's leaders is in another zone than this broker.
func (h *Handlers) crossesZones(view *cluster.View, req *kmsg.FetchRequest) bool {
	zone := h.Brokers.Zone()
	if zone == "" {
		return false
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			leader := view.Broker(fetchRef(req, t).LeaderIn(view, p.Partition))
			if leader != nil && model.DifferentZones(zone, leader.Zone) {
				return true
			}
		}
	}
	return false
}

// addToOtherLeader takes the fetch's next partition if this broker stands in for its leader, who checks the epoch. It
// returns an error if the client may not read the topic.
func (f *fetch) addToOtherLeader(
	view *cluster.View, c *api.Call, ref api.TopicRef, p kmsg.FetchRequestTopicPartition,
) (taken bool, _ error) {
	h, session := f.handlers, ref.LeaderIn(view, p.Partition)
	at := slices.IndexFunc(f.leaders, func(l *otherLeader) bool { return l.broker.Session == session })
	leader := view.Broker(session)
	if at < 0 && (leader == nil || session == h.Member.ID() || !h.Brokers.StandsIn(view, c.Client, leader)) {
		return false, nil
	}
	topic := ref.In(view)
	if denial := c.CheckTopic(ref, topic); denial != nil {
		return true, denial
	}
	if at < 0 {
		at, f.leaders = len(f.leaders), append(f.leaders, &otherLeader{broker: leader})
	}
	l := f.leaders[at]
	l.request.Partitions = append(l.request.Partitions, plans.Wanted{
		Topic: topic.ID, Index: p.Partition, Epoch: p.CurrentLeaderEpoch,
		Offset: p.FetchOffset, MaxBytes: max(0, p.PartitionMaxBytes),
	})
	l.places = append(l.places, placeInFetch{len(f.wanted), topic.Partitions[p.Partition].ID, topic.Name})
	return true, nil
}

// ask sends a leader a request, which waits up to maxWait for minBytes.
func (f *fetch) ask(
	ctx context.Context, c *api.Call, l *otherLeader, maxWait time.Duration, minBytes int64, boundsOnly bool,
) {
	h, session := f.handlers, l.broker.Session
	if l.asked, l.stream = true, c.Plans.To(session); l.stream == nil {
		socket, err := h.Peers.DialFor(ctx, l.broker, c.Client, forward.PurposePlans)
		if err != nil {
			// If the leader has died, the client's next Metadata can then name its successor.
			h.Member.AwaitFailover(ctx, func(id model.SessionID) bool { return id == session })
			return
		}
		l.stream = c.Plans.Add(session, socket, h.Log.ReadAheadInJournal)
	}
	// Batches that a leader sends in vain have crossed zones, so the leaders divide a large budget.
	budget := f.budget()
	l.request.MaxBytes = int32(min(budget, max(budget/int64(len(f.leaders)), leanFetchBytes)))
	l.request.CommittedOnly = f.req.IsolationLevel == readCommitted
	l.request.BoundsOnly = boundsOnly || f.meter.owed(0) > maxFetchDebt
	l.request.MaxWait, l.request.MinBytes = max(0, maxWait), int32(minBytes)
	l.stream.Ask(&l.request)
}

func (l *otherLeader) hasEnded() bool { return l.stream == nil || l.stream.Ended() }

func (l *otherLeader) take() {
	if l.asked, l.answer = false, nil; l.stream != nil {
		l.answer, _ = l.stream.Take(&l.request) // The client is told that the leader is not available.
	}
}

// watchLeaders is watch for a fetch that has other leaders, and leaves the timing to them. It may return with
// requests that have yet to be answered.
func (f *fetch) watchLeaders(ctx context.Context, c *api.Call, maxWait time.Duration) {
	moved := f.notifyOfMoves()
	defer moved.Stop()
	minBytes, sources := min(int64(f.req.MinBytes), maxFetchBytes), len(f.leaders)
	if slices.ContainsFunc(f.wanted, func(w wantedPartition) bool { return w.partition != nil }) {
		sources++
	}
	if sources == 1 || minBytes <= 1 {
		for _, l := range f.leaders {
			f.ask(ctx, c, l, maxWait, minBytes, false)
		}
		f.awaitAny(ctx, c, moved, maxWait, minBytes)
		return
	}
	// Nobody sees all the bytes. If they add up to enough, though, someone has gained an even share of what was
	// missing. So each waits for that much, and then all are counted again.
	unread, local, total := make([]int64, len(f.leaders)), int64(0), int64(0)
	for deadline := time.Now().Add(maxWait); total < minBytes && time.Now().Before(deadline); {
		before, share := total, max(1, (minBytes-total)/int64(sources))
		for i, l := range f.leaders {
			f.ask(ctx, c, l, time.Until(deadline), unread[i]+share, true)
		}
		f.awaitAny(ctx, c, moved, time.Until(deadline), local+share)
		f.awaitAll(ctx, c)
		local = f.unread(minBytes)
		total = local
		for i, l := range f.leaders {
			unread[i] = minBytes
			if l.take(); l.answer != nil {
				unread[i] = l.answer.Unread
			}
			total, l.answer = total+unread[i], nil
		}
		if total <= before {
			return // The wait has ended for another reason.
		}
	}
}

// awaitAny returns once any leader has answered, or this broker's own partitions have localBytes.
func (f *fetch) awaitAny(
	ctx context.Context, c *api.Call, moved *wake.Watcher, maxWait time.Duration, localBytes int64,
) {
	overdue := time.NewTimer(maxWait + quota.MaxIdleDelay)
	defer overdue.Stop()
	for {
		viewChanged := f.closeStreamsToFenced(c)
		if slices.ContainsFunc(f.leaders, (*otherLeader).hasEnded) || f.unread(localBytes) >= localBytes {
			return
		}
		select {
		case <-c.Plans.Changed():
		case <-moved.Signal:
		case <-viewChanged:
		case <-overdue.C:
			return
		case <-c.HungUp:
			return
		case <-c.Draining:
			return
		case <-ctx.Done():
			return
		}
	}
}

// awaitAll ends the waits of the leaders, and returns once they have all answered or have been given up.
func (f *fetch) awaitAll(ctx context.Context, c *api.Call) {
	owes := func(l *otherLeader) bool { return !l.hasEnded() }
	for _, l := range f.leaders {
		if owes(l) && l.request.MaxWait > 0 {
			l.stream.Hurry()
		}
	}
	overdue := time.NewTimer(api.StorageTimeout)
	defer overdue.Stop()
	for {
		viewChanged := f.closeStreamsToFenced(c)
		if !slices.ContainsFunc(f.leaders, owes) {
			return
		}
		select {
		case <-c.Plans.Changed():
		case <-viewChanged:
		case <-overdue.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// closeStreamsToFenced gives up on the leaders that have left the cluster. It returns when to do that again.
func (f *fetch) closeStreamsToFenced(c *api.Call) <-chan struct{} {
	view, changed := f.handlers.Member.Watch()
	c.Plans.CloseUnless(func(leader model.SessionID) bool { return view.Broker(leader) != nil })
	return changed
}

// takePlans gets an answer from each leader, and asks those that have not been asked. It reserves the memory for all
// the answers at once, so that fetches which each hold a part cannot block one another.
func (f *fetch) takePlans(ctx context.Context, c *api.Call) (reservation *mempool.Reservation, err error) {
	for _, l := range f.leaders {
		if !l.asked {
			f.ask(ctx, c, l, 0, 0, false)
		}
	}
	f.awaitAll(ctx, c)
	f.planBytes = 0
	for _, l := range f.leaders {
		switch {
		case !l.hasEnded():
			l.stream.Close()
			l.stream = nil
		case l.stream != nil:
			f.planBytes += l.stream.AnswerBytes()
		}
	}
	if need := f.planBytes + min(planGrowth*f.planBytes, maxDecodedBytes); f.planBytes > mempool.AllowanceBytes {
		if reservation, err = f.handlers.Pools.Plans.For(need).Reserve(ctx, &c.Memory.Owner, need); err != nil {
			return nil, err
		}
	}
	for _, l := range f.leaders {
		l.take()
	}
	return reservation, nil
}

// adoptPlans puts what the leaders have answered in the reads of their partitions.
func (f *fetch) adoptPlans() {
	for _, l := range f.leaders {
		for i, place := range l.places {
			r, asked := &f.reads[place.wanted], &l.request.Partitions[i]
			if l.answer == nil {
				r.err = tiering.ErrNotLeader
				continue
			}
			planned := &l.answer.Partitions[i]
			r.err = kerr.ErrorForCode(planned.ErrorCode)
			if errors.Is(r.err, kerr.UnknownTopicID) && f.req.Version < 13 {
				r.err = kerr.UnknownTopicOrPartition
			}
			r.at.Offset = asked.Offset
			if r.Bounds, r.available = planned.Bounds, planned.Available(asked.Offset); r.available > 0 {
				r.remote = &remoteRead{topic: place.topic, asked: asked}
				r.remote.Plan, r.remote.Partition, r.remote.At = planned.Plan, place.id, r.at
			}
		}
		l.answer = nil
	}
}

// mustAskAgain changes the requests for the plans that have led to no batches, and reports whether there are any. A
// plan that cannot be read is never passed over. Its leader is asked for the bytes, which it may still have.
func (f *fetch) mustAskAgain() (again bool) {
	var failure error
	for i := range f.reads {
		switch r := &f.reads[i]; {
		case r.remote == nil:
		case r.err != nil && r.mayAskForBytes():
			r.remote.asked.WithBytes, again, failure = true, true, r.err
		case r.remote.empty():
			r.remote.asked.Offset, again = r.remote.Next, true
		}
	}
	if failure != nil {
		f.handlers.Log.PlanFailed(failure)
	}
	return again
}

// empty reports whether the plan's segments have turned out to hold nothing, and there is more of the log behind them.
func (r *remoteRead) empty() bool {
	return r.Err == nil && len(r.Chunks) == 0 && r.At.Offset < r.Next && r.Next < r.Limit(r.At.CommittedOnly)
}

// mayAskForBytes reports whether the read is of a plan whose leader has yet to be asked for the bytes.
func (r *partitionRead) mayAskForBytes() bool { return r.remote != nil && !r.remote.asked.WithBytes }

// readJournal reads the plans that have parts, and returns the bytes that it has got. readyBytes is what the fetch has
// read already.
func (f *fetch) readJournal(ctx context.Context, reads []*partitionRead, readyBytes int64) (bytes int64) {
	if len(reads) == 0 {
		return 0
	}
	planned := make([]*tiering.PlanRead, len(reads))
	for i, r := range reads {
		r.remote.MaxBytes, planned[i] = r.maxBytes, &r.remote.PlanRead
	}
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	enough := func(ready int64) bool { return readyBytes+ready >= max(1, int64(f.req.MinBytes)) }
	f.handlers.Log.ReadJournal(ctx, planned, enough, journalStragglerWait)
	for _, r := range reads {
		r.Batches, r.err = r.remote.Batches, r.remote.Err
		bytes += int64(r.Size())
	}
	return bytes
}
