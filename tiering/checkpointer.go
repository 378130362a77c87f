package tiering

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/checkpoint"
)

const (
	checkpointPoll  = 100 * time.Millisecond
	checkpointRetry = time.Second
	// Topic settings and takeovers can bring a checkpoint forward, but no closer than this to the last one. That
	// bounds the PUTs which they can cause.
	minCheckpointGap = time.Second
	// A checkpoint stores the segments that it has closed once their producers' state takes this much, and only then
	// closes more. That bounds its memory and the size of its statements.
	maxProducerStateBytes = 16 << 20
)

// checkpointer decides when a checkpoint is due, closes the partitions' hot segments for it, and tells the partitions
// how it went. Package checkpoint does the rest.
type checkpointer struct {
	writer     checkpoint.Writer
	partitions func() []*Partition
	backlog    *backlog
	interval   time.Duration
	metrics    *metrics.Log
	// turn is a lock that lets one checkpoint run at a time. It is a channel so that a caller can give up waiting.
	turn chan struct{}
	// awaited counts the checkpoints that somebody waits for, such as a release.
	awaited atomic.Int32
}

// Checkpoint uploads all that has committed, and deletes the journal rows that this makes needless.
func (l *Log) Checkpoint(ctx context.Context) error {
	defer l.checkpointer.hurry()()
	return l.checkpointer.checkpointAll(ctx)
}

// hurry makes checkpoints run at full speed, the one that is under way included, until done is called.
func (c *checkpointer) hurry() (done func()) {
	c.awaited.Add(1)
	return func() { c.awaited.Add(-1) }
}

func (c *checkpointer) isUrgent() bool {
	return c.awaited.Load() > 0 || c.backlog.fullness() >= hurryAt
}

// WhileCheckpointing returns a context that ends once no checkpoint has made progress for timeout. The caller must
// call stop.
func (l *Log) WhileCheckpointing(ctx context.Context, timeout time.Duration) (_ context.Context, stop func()) {
	return l.checkpointer.writer.Progress.While(ctx, timeout)
}

// run makes each checkpoint as it falls due. It returns an error only if the session must end.
func (c *checkpointer) run(ctx context.Context) error {
	poll := time.NewTicker(min(checkpointPoll, c.interval))
	defer poll.Stop()
	gap := min(minCheckpointGap, c.interval)
	var checkpointedAt, scannedAt time.Time
	trimmedAt := time.Now()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-poll.C:
		case <-c.backlog.full:
		}
		now := time.Now()
		due := c.backlog.fullness() >= checkpointAt
		if !due && now.Sub(checkpointedAt) >= gap && now.Sub(scannedAt) >= gap/4 {
			due, scannedAt = c.scanPartitions(now), now
		}
		var err error
		switch {
		case due:
			err = c.checkpointAll(ctx)
			checkpointedAt, trimmedAt = now, now
		case now.Sub(trimmedAt) >= c.interval:
			// Partitions that have moved away may have been checkpointed by their new leaders.
			err, trimmedAt = c.writer.TrimJournal(ctx), now
		}
		switch {
		case errors.Is(err, model.ErrFenced) || errors.Is(err, binding.ErrMismatch):
			return err
		case err != nil:
			wake.Sleep(ctx, checkpointRetry)
		case due && c.backlog.fullness() >= checkpointAt:
			// The backlog may consist of batches that have not committed yet, which no checkpoint can take.
			wake.Sleep(ctx, checkpointPoll/10)
		}
	}
}

// scanPartitions reports whether any partition wants a checkpoint. On the way it drops the extents that can no longer
// be served, which idle partitions would otherwise keep for ever.
func (c *checkpointer) scanPartitions(now time.Time) bool {
	due := false
	for _, p := range c.partitions() {
		p.mu.Lock()
		if p.phase == leading {
			p.forgetEvicted()
			if p.topic.Load().Config.Compact && len(p.extents) > p.untiered {
				// Key compaction may remove these records, so they must stay gone even if it is switched off again.
				p.extents = slices.Clone(p.pinned())
			}
			due = due || p.wantsCheckpoint(now, c.interval)
		}
		p.mu.Unlock()
	}
	return due
}

func (p *Partition) wantsCheckpoint(now time.Time, interval time.Duration) bool {
	if p.untiered == 0 {
		return false
	}
	settings := p.topic.Load().Config
	age := now.Sub(p.untieredSince)
	size := p.untieredBytes()
	return p.replayed || age >= interval || age.Milliseconds() >= settings.SegmentMs || size >= settings.SegmentBytes
}

func (c *checkpointer) checkpointAll(ctx context.Context) error {
	if err := c.checkpoint(ctx, c.partitions, (*Partition).isLeading); err != nil {
		return err
	}
	return c.writer.TrimJournal(ctx)
}

// checkpoint waits for its turn, and then checkpoints the partitions that chosen returns at that time. It
// leaves out a partition that is no longer wanted when the upload of its segment would begin.
func (c *checkpointer) checkpoint(ctx context.Context, chosen func() []*Partition, wanted func(*Partition) bool) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	partitions := slices.DeleteFunc(slices.Clone(chosen()), (*Partition).hasNothingToUpload)
	if len(partitions) == 0 {
		return nil
	}
	began := time.Now()
	err := c.closeAndStore(ctx, partitions, wanted)
	if err == nil {
		c.metrics.CheckpointDuration.Observe(time.Since(began).Seconds())
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		c.metrics.CheckpointFailures.Inc()
	}
	return err
}

func (c *checkpointer) closeAndStore(ctx context.Context, partitions []*Partition, wanted func(*Partition) bool) error {
	slices.SortFunc(partitions, func(a, b *Partition) int {
		return cmp.Or(bytes.Compare(a.topicID[:], b.topicID[:]), cmp.Compare(a.index, b.index))
	})
	mayArchive, err := c.writer.MayArchiveProducers(ctx)
	for err == nil && len(partitions) > 0 {
		var segments []*checkpoint.Segment
		for size := 0; size < maxProducerStateBytes && len(partitions) > 0; partitions = partitions[1:] {
			p := partitions[0]
			if s := p.closeSegment(time.Now(), mayArchive); s != nil {
				s.Wanted = func() bool { return wanted(p) }
				s.Recorded, s.Rejected = func() { p.checkpointed(s) }, p.reload
				segments = append(segments, s)
				size += s.Row.Producers.Size()
			}
		}
		err = c.writer.Store(ctx, segments, c.isUrgent)
	}
	return err
}

func (p *Partition) isLeading() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == leading
}

// untieredBytes returns the size of the segment that a checkpoint would close. The caller holds the lock.
func (p *Partition) untieredBytes() int64 {
	if p.phase != leading || p.untiered == 0 {
		return 0
	}
	return p.bytes - p.pinned()[0].BytesBefore
}

func (p *Partition) hasNothingToUpload() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase != leading || p.untiered == 0
}

// closeSegment returns the partition's batches above the tiered end, or nil if there are none. Batches, producers and
// transactions are all as of the high watermark, so nothing is stored of a batch that may never commit.
func (p *Partition) closeSegment(now time.Time, mayArchive bool) *checkpoint.Segment {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading || p.untiered == 0 {
		return nil
	}
	p.forgetEvicted()
	extents := p.pinned()
	return &checkpoint.Segment{
		Topic:    p.topicID,
		Index:    p.index,
		OpenedAt: p.untieredSince,
		ClosedAt: now,
		Extents:  extents,
		Size:     p.untieredBytes(),
		Expiry:   p.topic.Load().Config.Expiry(),
		Open:     p.producers.Open(),
		Row: model.PartitionCheckpoint{
			Segment:          model.Segment{Partition: p.ID()},
			Epoch:            p.Epoch(),
			LastStableOffset: p.lastStableOffset,
			Producers:        p.producers.Checkpoint(mayArchive),
			Aborts:           slices.Clone(p.aborts),
			ReplayFrom:       extents[len(extents)-1].JournalID,
		},
	}
}

// checkpointed moves the tiered end past a segment that Postgres has recorded.
func (p *Partition) checkpointed(s *checkpoint.Segment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.contents == nil {
		return
	}
	p.tieredEnd = s.Row.End
	p.untiered -= len(s.Extents)
	p.untieredSince = s.ClosedAt
	p.replayed = false
	p.aborts = slices.Clone(p.aborts[len(s.Row.Aborts):])
	p.hasTieredAborts = p.hasTieredAborts || len(s.Row.Aborts) > 0
	p.producers.Stored(s.Row.Producers, s.Row.End)
	p.log.backlog.unpin(s.Extents)
}
