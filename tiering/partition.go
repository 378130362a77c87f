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

// phase is where a partition is in its life. It only ever moves down this list.
type phase int

const (
	loading    phase = iota
	loadFailed       // The loader keeps trying.
	leading
	stopped
)

// Partition is one partition at one leader epoch. Unless it is loaded and has not stopped, it returns ErrNotLeader.
type Partition struct {
	log        *Log
	topicID    model.TopicID
	index      int32
	leadership model.Leadership
	// topic has the settings and the log start, as of the latest view of the cluster.
	topic   atomic.Pointer[model.Topic]
	stream  journal.Stream
	traffic *metrics.Topic
	// loadTried is closed, by endLoadWait, when the first attempt to load ends or the partition stops.
	loadTried   chan struct{}
	endLoadWait func()
	// Log.mu protects these two. A partition that is being released is never loaded again.
	releasing, released bool
	// refusesBatches is set once the partition is about to stop. Batches that are being uploaded may still get offsets.
	refusesBatches atomic.Bool
	// reloaded says that the partition replaces one whose state could not be trusted. It is set before the load begins.
	reloaded bool
	// readFailedAt is when a failed read was last logged, in Unix seconds.
	readFailedAt atomic.Int64
	// restores are the points at which a restore ended the log. They are set before the partition serves.
	restores []model.RestorePoint
	// startEpoch caches the leader epoch of the log start. It may be nil, or be of an earlier log start.
	startEpoch atomic.Pointer[model.OffsetEpoch]

	mu    sync.Mutex
	phase phase
	// contents is nil until the partition has been loaded, and again once it has been unloaded.
	*contents
	// knownEnd is an offset that the log is known to have reached. A load that ends below it has found a gap.
	knownEnd int64
	// lastFlush holds the partition's newest batch. Once it has committed, so have all the earlier ones.
	lastFlush *journal.Flush
	watchers  wake.Watchers
}

// contents is what a leader keeps in memory of a partition's log.
type contents struct {
	tieredEnd        int64
	lastStableOffset int64
	highWatermark    int64
	logEndOffset     int64
	// extents are the hot segment: the consecutive batches on local disk that end at the high watermark. They are
	// never changed in place, so a reader may keep a slice of them after it has let go of the lock.
	extents []hot.Extent
	// untiered counts the extents above the tiered end. They are pinned, so that the disk cannot evict them.
	untiered int
	// untieredSince is when the oldest of those committed, or a little earlier.
	untieredSince time.Time
	// replayed says that some of those came from the journal when the partition was loaded.
	replayed bool
	// bytes counts all that has been added to extents since the partition began to load.
	bytes     int64
	producers *producers.Table
	// aborts are the aborted transactions whose markers lie above the tiered end, in the order of the markers.
	aborts []model.Abort
	// hasTieredAborts is false if Postgres has no aborts for this partition, so that readers need not ask it.
	hasTieredAborts bool
	// lastMarked has, by producer id, the last transaction that was given a marker here since loadedAt.
	lastMarked map[int64]TransactionSerial
	loadedAt   time.Time
}

func (l *Log) newPartition(topic *model.Topic, index int32, leadership model.Leadership) *Partition {
	p := &Partition{log: l, topicID: topic.ID, index: index, leadership: leadership, loadTried: make(chan struct{})}
	p.endLoadWait = sync.OnceFunc(func() { close(p.loadTried) })
	p.topic.Store(topic)
	p.traffic = l.metrics.Topics.Of(topic.Name)
	p.stream = journal.Stream{Partition: leadership.ID, Committed: p.committed, Wake: p.wakeWatchers}
	return p
}

// String names the partition as Kafka does.
func (p *Partition) String() string { return fmt.Sprintf("%s-%d", p.topic.Load().Name, p.index) }

// ID returns the partition's id in Postgres.
func (p *Partition) ID() int64 { return p.leadership.ID }

// Epoch returns the leader epoch.
func (p *Partition) Epoch() int32 { return p.leadership.Epoch }

// CountFetched adds to the topic's metric of bytes that were read for clients.
func (p *Partition) CountFetched(bytes int) { p.traffic.Fetched(bytes) }

func (p *Partition) logStart() int64 { return p.topic.Load().Partitions[p.index].LogStart }

func (p *Partition) awaitLoaded(ctx context.Context) error {
	select {
	case <-p.loadTried:
	case <-ctx.Done():
	}
	_, err := p.Bounds()
	return err
}

// Bounds are a log's offsets at one moment. None is above the next.
type Bounds struct {
	LogStart, LastStableOffset, HighWatermark int64
}

// Limit returns the offset at which a reader must stop.
func (b Bounds) Limit(committedOnly bool) int64 {
	if committedOnly {
		return b.LastStableOffset
	}
	return b.HighWatermark
}

// Bounds returns the offsets in this broker's memory. Call Log.Confirm before telling a client where the log ends.
func (p *Partition) Bounds() (Bounds, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bounds()
}

func (p *Partition) bounds() (Bounds, error) {
	if p.phase != leading {
		return Bounds{}, ErrNotLeader
	}
	start := p.logStart()
	stable := max(start, p.lastStableOffset)
	return Bounds{LogStart: start, LastStableOffset: stable, HighWatermark: p.highWatermark}, nil
}

// Notify has w woken whenever the high watermark moves or the partition stops, until w itself stops.
func (p *Partition) Notify(w *wake.Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers.Add(w)
}

// committed is called by the journal when a flush has committed. It makes the batches visible to readers.
func (p *Partition) committed(run journal.Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.extend(run, p.importEnd(), time.Now())
}

func (p *Partition) wakeWatchers() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers.Notify()
}

// extend adds committed batches to the log, and moves the high watermark past them. The log is imported up to
// importEnd.
func (c *contents) extend(run journal.Run, importEnd int64, now time.Time) {
	for _, batch := range run.Batches {
		if abort, aborted := c.noteCommitted(batch, importEnd, now.UnixMilli()); aborted {
			c.aborts = append(c.aborts, abort)
		}
	}
	if c.untiered == 0 {
		c.untieredSince = now
	}
	for _, e := range run.Extents {
		e.BytesBefore, e.JournalID, e.Gap = c.bytes, run.JournalID, e.Base-c.highWatermark
		c.extents = append(c.extents, e)
		c.bytes += e.Size
		c.highWatermark = e.End
	}
	c.untiered += len(run.Extents)
	c.lastStableOffset = c.producers.LastStableOffset(c.highWatermark)
}

// pinned returns the extents above the tiered end.
func (c *contents) pinned() []hot.Extent { return c.extents[len(c.extents)-c.untiered:] }

// forgetEvicted drops the oldest extents for as long as they have left the disk.
func (c *contents) forgetEvicted() {
	n := 0
	for n < len(c.extents)-c.untiered && c.extents[n].Evicted() {
		n++
	}
	if n > 0 {
		c.extents = slices.Clone(c.extents[n:])
	}
}

// stop refuses appends and reads from now on. Batches that already have offsets still commit.
func (p *Partition) stop() {
	p.refusesBatches.Store(true)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.phase = stopped
	p.endLoadWait()
	p.watchers.Notify()
}

// awaitCommits returns nil once every batch that has been appended so far has committed.
func (p *Partition) awaitCommits(ctx context.Context) error {
	p.mu.Lock()
	last := p.lastFlush
	p.mu.Unlock()
	if last == nil {
		return nil
	}
	p.log.Flush()
	return last.Wait(ctx)
}

// unload stops the partition, waits for its commits and drops its contents. It returns what the next leader should
// know, and may be called again.
func (p *Partition) unload(ctx context.Context) (model.Handover, error) {
	p.stop()
	if err := p.awaitCommits(ctx); err != nil {
		return model.Handover{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	handover := model.Handover{Partition: p.ID(), Epoch: p.Epoch()}
	if p.contents != nil {
		if p.untiered > 0 {
			handover.ReplayFrom = p.pinned()[0].JournalID
		}
		p.log.backlog.unpin(p.pinned())
		p.knownEnd = p.highWatermark
		p.contents = nil
	}
	handover.LogEndOffset = p.knownEnd
	return handover, nil
}
