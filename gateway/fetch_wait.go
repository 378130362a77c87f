package gateway

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// Most consumers spend their lives in a Fetch that waits, so a fetch keeps as little as it can until it has records.

const (
	// waitingBytes is about what a waiting fetch keeps for a topic, or for a partition and its watch on it.
	waitingBytes = 64
	// pollPause is how long a connection goes unread after a Fetch that had no room to wait. Without it, the
	// consumer would ask again and again.
	pollPause = 500 * time.Millisecond
)

// wantedTopic is a topic of a Fetch request. Its partitions are the next ones in the fetch's list.
type wantedTopic struct {
	name       string
	id         model.TopicID
	partitions int
}

// wantedPartition is a partition of a Fetch request.
type wantedPartition struct {
	partition       *tiering.Partition
	offset          int64
	index, maxBytes int32
}

// newFetch finds the partitions, and empties req of all but its numbers.
func (s *Server) newFetch(ctx context.Context, c *call, req *kmsg.FetchRequest) *fetch {
	partitions := 0
	for _, t := range req.Topics {
		partitions += len(t.Partitions)
	}
	f := &fetch{
		server: s, req: req, refusals: map[int]error{},
		topics: make([]wantedTopic, 0, len(req.Topics)), wanted: make([]wantedPartition, 0, partitions),
	}
	find := s.newFinder(c)
	for _, t := range req.Topics {
		f.topics = append(f.topics, wantedTopic{name: t.Topic, id: t.TopicID, partitions: len(t.Partitions)})
		for _, p := range t.Partitions {
			wanted := wantedPartition{offset: p.FetchOffset, index: p.Partition, maxBytes: max(0, p.PartitionMaxBytes)}
			var err error = kerr.UnsupportedVersion
			if req.Version >= 4 {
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
	return f
}

func (f *fetch) position(wanted wantedPartition) tiering.Position {
	return tiering.Position{Offset: wanted.offset, CommittedOnly: f.req.IsolationLevel == readCommitted}
}

// await returns when there is enough to answer with, an error, or no more time. Meanwhile the request holds no
// memory that others wait for. If there is no room to wait in, it returns at once, and the consumer polls.
func (f *fetch) await(ctx context.Context, c *call) error {
	if f.req.MaxWaitMillis <= 0 || len(f.wanted) == 0 || len(f.refusals) > 0 || f.ready() {
		return nil
	}
	rooms, maxWait := f.server.rooms, fromMillis(f.req.MaxWaitMillis)
	charged, _ := c.backlog.oldest()
	answeringBytes := charged.bytes
	if !c.backlog.tryResize(charged, rooms.waiting, &c.tenant, f.keptBytes(c)) {
		f.server.limitLog.Report(c.host, limit.Passed("request-memory",
			"its Fetch of %d partitions had no room to wait, and was answered at once", len(f.wanted)))
		c.mutedUntil.Store(new(time.Now().Add(min(maxWait, pollPause))))
		return nil
	}
	f.watch(ctx, c.hungUp, maxWait)
	return c.backlog.resize(ctx, charged, rooms.fetches, &c.tenant, answeringBytes)
}

// keptBytes is about what the fetch takes while it waits.
func (f *fetch) keptBytes(c *call) int64 {
	bytes := requestBytes + len(c.clientID) + (len(f.topics)+len(f.wanted))*waitingBytes
	for _, t := range f.topics {
		bytes += len(t.name)
	}
	return int64(bytes)
}

func (f *fetch) watch(ctx context.Context, hungUp <-chan struct{}, maxWait time.Duration) {
	moved := wake.NewWatcher()
	defer moved.Stop()
	for _, wanted := range f.wanted {
		wanted.partition.Notify(moved)
	}
	timeout := time.NewTimer(maxWait)
	defer timeout.Stop()
	// A fetch that wants more than one byte may have some, and must get them on time.
	mayDelay := f.req.MinBytes <= 1
	for waiting := true; waiting && !f.ready(); {
		waiting = false
		select {
		case <-moved.Signal:
			waiting = true
		case <-timeout.C:
			if mayDelay {
				delay := f.server.idleFetches.Delay(time.Now(), len(f.wanted))
				waiting, mayDelay = delay > 0, false
				timeout.Reset(delay)
			}
		case <-hungUp:
		case <-f.server.draining.Done():
		case <-ctx.Done():
		}
	}
}

// ready reports whether it is time to answer.
func (f *fetch) ready() bool {
	missing := min(int64(f.req.MinBytes), maxFetchBytes)
	for _, wanted := range f.wanted {
		available, _, err := wanted.partition.Available(f.position(wanted))
		if missing -= min(available, max(int64(wanted.maxBytes), 1)); missing <= 0 || err != nil {
			return true
		}
	}
	return false
}
