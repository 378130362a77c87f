package tiering

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

type phase int

const (
	loading phase = iota
	leading
	stopped
)

// Partition is one partition at one leader epoch. Once it has stopped, every
// method returns ErrNotLeader.
type Partition struct {
	log     *Log
	topicID model.TopicID
	index   int32
	seat    model.Leadership
	// topic is the latest that a view has said: settings and the log start.
	topic   atomic.Pointer[model.Topic]
	stream  journal.Stream
	traffic *metrics.Topic
	// settled closes when the first attempt to load ends, or the partition stops.
	settled chan struct{}
	settle  func()
	// The log's lock guards these. A leaving partition is not loaded again.
	leaving, released bool
	// readFailedAt limits how often a failing read is logged, in Unix seconds.
	readFailedAt atomic.Int64
	epochs       epochHistory

	mu    sync.Mutex
	phase phase
	// contents is nil until the partition has been loaded.
	*contents
	// mustReach is where a load must end, at least.
	mustReach int64
	lastFlush *journal.Flush
	watchers  wake.Watchers
}

// hotExtent is an extent with its place in the partition's history.
type hotExtent struct {
	hot.Extent
	// bytesBefore counts the partition's earlier bytes since it was loaded.
	bytesBefore int64
	journalID   int64
}

// contents is a partition's log. tieredEnd <= end <= next.
type contents struct {
	tieredEnd int64
	// end is the high watermark, and next the first offset not yet given out.
	end, next int64
	stableEnd int64
	// extents adjoin and reach to end. They are never changed in place, so a
	// reader may keep a slice of them. The last untiered of them are pinned.
	extents  []hotExtent
	untiered int
	bytes    int64
	// untieredSince is when the oldest pinned extent committed, at the latest.
	untieredSince time.Time
	// inherited says that some pinned extents were replayed from the journal.
	inherited bool
	producers *producers.Table
	// aborts are those above tieredEnd, in the order of their markers.
	aborts       []model.Abort
	tieredAborts bool
	// marked holds each producer's last transaction given a marker since loadedAt.
	marked   map[int64]TransactionSerial
	loadedAt time.Time
}

func (l *Log) newPartition(topic *model.Topic, index int32, seat model.Leadership) *Partition {
	p := &Partition{log: l, topicID: topic.ID, index: index, seat: seat, settled: make(chan struct{})}
	p.settle = sync.OnceFunc(func() { close(p.settled) })
	p.topic.Store(topic)
	p.traffic = l.config.Metrics.Topics.Of(topic.Name)
	p.stream = journal.Stream{Partition: seat.ID, Committed: p.committed}
	return p
}

// String names the partition as Kafka does.
func (p *Partition) String() string { return fmt.Sprintf("%s-%d", p.topic.Load().Name, p.index) }

// Epoch returns the leader epoch.
func (p *Partition) Epoch() int32 { return p.seat.Epoch }

// CountFetched counts bytes that were read for a client.
func (p *Partition) CountFetched(bytes int) { p.traffic.Fetched(bytes) }

func (p *Partition) awaitLoaded(ctx context.Context) error {
	select {
	case <-p.settled:
	case <-ctx.Done():
	}
	_, err := p.Bounds()
	return err
}

// Bounds are a log's offsets at one moment: Start <= Stable <= End.
type Bounds struct {
	Start int64
	// Stable is the last stable offset, and End the high watermark.
	Stable, End int64
	// These are the new names of Start, Stable and End.
	LogStart, LastStableOffset, HighWatermark int64
}

// Limit returns where a reader must stop.
func (b Bounds) Limit(committedOnly bool) int64 {
	if committedOnly {
		return b.Stable
	}
	return b.End
}

// Bounds returns what this broker knows. Only after Log.Confirm may a client be
// told that this is the end of the log.
func (p *Partition) Bounds() (Bounds, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bounds()
}

func (p *Partition) bounds() (Bounds, error) {
	if p.phase != leading {
		return Bounds{}, ErrNotLeader
	}
	start := p.topic.Load().Partitions[p.index].LogStart
	stable := max(start, p.stableEnd)
	return Bounds{start, stable, p.end, start, stable, p.end}, nil
}

// Notify has w notified whenever the bounds move or the partition stops, until w stops.
func (p *Partition) Notify(w *wake.Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers.Add(w)
}

// committed moves the high watermark.
func (p *Partition) committed(run journal.Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.extend(run, time.Now())
	p.watchers.Notify()
}

func (c *contents) extend(run journal.Run, now time.Time) {
	for _, batch := range run.Batches {
		if abort, aborted := c.producers.Committed(batch, now.UnixMilli()); aborted {
			c.aborts = append(c.aborts, abort)
		}
	}
	if c.untiered == 0 {
		c.untieredSince = now
	}
	for _, e := range run.Extents {
		c.extents = append(c.extents, hotExtent{Extent: e, bytesBefore: c.bytes, journalID: run.JournalID})
		c.bytes, c.end = c.bytes+e.Size, e.End
	}
	c.untiered += len(run.Extents)
	c.stableEnd = c.producers.LastStableOffset(c.end)
}

func (c *contents) pinned() []hotExtent { return c.extents[len(c.extents)-c.untiered:] }

// forgetEvicted drops the extents up to the last of the leading ones that the
// hot store has evicted.
func (c *contents) forgetEvicted() {
	n := 0
	for n < len(c.extents)-c.untiered && c.extents[n].Evicted() {
		n++
	}
	if n > 0 {
		c.extents = slices.Clone(c.extents[n:])
	}
}

func bareExtents(extents []hotExtent) []hot.Extent {
	bare := make([]hot.Extent, len(extents))
	for i, e := range extents {
		bare[i] = e.Extent
	}
	return bare
}

// stop refuses appends and reads from now on, and returns the last flush, which
// may be nil or in flight.
func (p *Partition) stop() *journal.Flush {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.phase = stopped
	p.settle()
	p.watchers.Notify()
	return p.lastFlush
}

// drain stops the partition, waits for its flushes, and lets go of its extents.
// It returns what the next leader should know.
func (p *Partition) drain(ctx context.Context) (model.Handover, error) {
	if last := p.stop(); last != nil {
		p.log.journal.Kick()
		if err := last.Wait(ctx); err != nil {
			return model.Handover{}, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	handover := model.Handover{Partition: p.seat.ID, Epoch: p.seat.Epoch, LogEndOffset: p.mustReach}
	if p.contents != nil {
		handover.LogEndOffset = p.end
		if pinned := p.pinned(); len(pinned) > 0 {
			handover.ReplayFrom = pinned[0].journalID
		}
		p.log.unpin(p.pinned())
		p.mustReach, p.contents = p.end, nil
	}
	return handover, nil
}
