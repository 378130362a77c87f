package records

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

const (
	// waitingBytes is about what a waiting fetch keeps for a topic, or for a partition and its watch on it.
	waitingBytes = 64
	// pollPause is how long a connection is not read after a Fetch that had no memory to wait in. Without the pause,
	// the consumer would ask again and again.
	pollPause = 500 * time.Millisecond
)

// fetch is one Fetch request that is being served. Most consumers spend their lives in a Fetch that waits, so it keeps
// as little as it can until it has records.
type fetch struct {
	handlers *Handlers
	// req has no topics. They are in topics, and the partitions of all of them in wanted.
	req    *kmsg.FetchRequest
	topics []wantedTopic
	wanted []wantedPartition
	// refusals has the error of each partition that cannot be read here, by its index in wanted.
	refusals map[int]error
	// leaders are the other brokers that must be asked for plans, and planBytes is the size of their last answers.
	leaders   []*otherLeader
	planBytes int64
	meter     meter
	// pools hold the request's memory, except while it waits.
	pools *mempool.Pair
	// interrupted ends the wait when it closes.
	interrupted <-chan struct{}
	// workspace is nil until the wait is over.
	*workspace
	// reservation is the memory for the records that it plans to read.
	reservation *mempool.Reservation
}

// wantedTopic is a topic of a Fetch request. Its partitions are the next ones in the fetch's list.
type wantedTopic struct {
	name       string
	id         model.TopicID
	partitions int
}

// wantedPartition is a partition of a Fetch request.
type wantedPartition struct {
	// partition is nil if another broker leads it.
	partition       *tiering.Partition
	offset          int64
	index, maxBytes int32
}

// newFetch finds the partitions, and empties req of everything but its numbers. Versions 0 to 3 are refused, because
// they cannot carry record format v2.
func (h *Handlers) newFetch(ctx context.Context, c *api.Call, req *kmsg.FetchRequest) *fetch {
	partitions := 0
	for _, t := range req.Topics {
		partitions += len(t.Partitions)
	}
	f := &fetch{
		handlers: h, req: req, refusals: map[int]error{}, pools: &h.Pools.Fetches, interrupted: c.HungUp,
		topics: make([]wantedTopic, 0, len(req.Topics)), wanted: make([]wantedPartition, 0, partitions),
	}
	find := h.newFinder(c)
	acrossZones := !c.Forwarded && h.Member.Leased() && h.crossesZones(find.view, req)
	for _, t := range req.Topics {
		f.topics = append(f.topics, wantedTopic{name: t.Topic, id: t.TopicID, partitions: len(t.Partitions)})
		for _, p := range t.Partitions {
			wanted := wantedPartition{offset: p.FetchOffset, index: p.Partition, maxBytes: max(0, p.PartitionMaxBytes)}
			var err error = kerr.UnsupportedVersion
			taken := req.Version < 4
			if !taken && acrossZones {
				taken, err = f.addToOtherLeader(find.view, c, fetchRef(req, t), p)
			}
			if !taken {
				_, wanted.partition, err = find.find(ctx, fetchRef(req, t), p.Partition, p.CurrentLeaderEpoch)
			}
			if err != nil {
				f.refusals[len(f.wanted)] = err
			}
			f.wanted = append(f.wanted, wanted)
		}
	}
	*req = kmsg.FetchRequest{
		Version: req.Version, IsolationLevel: req.IsolationLevel,
		MaxWaitMillis: req.MaxWaitMillis, MinBytes: req.MinBytes, MaxBytes: req.MaxBytes,
	}
	if f.meter = h.meterOf(c, access.FetchRate, h.fetched); f.meter.rate > 0 {
		req.MaxBytes = int32(min(int64(req.MaxBytes), f.meter.rate))
	}
	return f
}

func (f *fetch) position(wanted wantedPartition) tiering.Position {
	return tiering.Position{Offset: wanted.offset, CommittedOnly: f.req.IsolationLevel == readCommitted}
}

// await returns when there is enough to answer with, an error, or no more time. Meanwhile the request holds no memory
// that others may wait for. If the pool for waiting requests is full, it returns at once, and the consumer polls.
func (f *fetch) await(ctx context.Context, c *api.Call) error {
	if f.req.MaxWaitMillis <= 0 || len(f.wanted) == 0 || f.ready() {
		return nil
	}
	maxWait := api.FromMillis(f.req.MaxWaitMillis)
	charge, _ := c.Memory.Oldest()
	answeringBytes := charge.Bytes()
	if !c.Memory.TryResize(charge, f.handlers.Pools.Waiting, f.keptBytes(c)) {
		c.LimitLog.Report(c.Host, limit.Exceeded("request-memory",
			"its Fetch of %d partitions had no room to wait, and was answered at once", len(f.wanted)))
		c.MutedUntil.Store(new(time.Now().Add(min(maxWait, pollPause))))
		return nil
	}
	if len(f.leaders) > 0 {
		f.watchLeaders(ctx, c, maxWait)
	} else {
		f.watch(ctx, c, maxWait)
	}
	return c.Memory.Resize(ctx, charge, *f.pools, answeringBytes)
}

// keptBytes is about what the fetch takes while it waits.
func (f *fetch) keptBytes(c *api.Call) int64 {
	bytes := mempool.RequestBytes + len(c.ClientID) + (len(f.topics)+len(f.wanted))*waitingBytes
	for _, t := range f.topics {
		bytes += len(t.name)
	}
	for _, l := range f.leaders {
		bytes += len(l.places) * waitingBytes
	}
	return int64(bytes)
}

// watch blocks until the fetch is ready or its time is up. Idle consumers may be kept longer: see quota.IdleFetches.
func (f *fetch) watch(ctx context.Context, c *api.Call, maxWait time.Duration) {
	moved := f.notifyOfMoves()
	defer moved.Stop()
	timeout := time.NewTimer(maxWait)
	defer timeout.Stop()
	// A fetch that waits for more than one byte may already have some records, and must get those on time.
	mayDelay := f.req.MinBytes <= 1
	for waiting := true; waiting && !f.ready(); {
		waiting = false
		select {
		case <-moved.Signal:
			waiting = true
		case <-timeout.C:
			if mayDelay {
				delay := f.handlers.idleFetches.Delay(time.Now(), len(f.wanted))
				waiting, mayDelay = delay > 0, false
				timeout.Reset(delay)
			}
		case <-f.interrupted:
		case <-c.Draining:
		case <-ctx.Done():
		}
	}
}

// notifyOfMoves returns a watcher of the partitions that this broker leads, which the caller must stop.
func (f *fetch) notifyOfMoves() *wake.Watcher {
	moved := wake.NewWatcher()
	for _, wanted := range f.wanted {
		if wanted.partition != nil {
			wanted.partition.Notify(moved)
		}
	}
	return moved
}

// ready reports whether it is time to answer.
func (f *fetch) ready() bool {
	minBytes := min(int64(f.req.MinBytes), maxFetchBytes)
	return f.unread(minBytes) >= minBytes
}

// unread counts what the partitions that this broker leads have for the fetch, until it has enough. An error is enough.
func (f *fetch) unread(enough int64) (bytes int64) {
	if len(f.refusals) > 0 {
		return enough
	}
	for _, wanted := range f.wanted {
		if wanted.partition == nil {
			continue
		}
		unread, err := wanted.partition.Unread(f.position(wanted))
		if bytes += min(unread, max(int64(wanted.maxBytes), 1)); bytes >= enough || err != nil {
			return enough
		}
	}
	return bytes
}
