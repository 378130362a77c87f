package tiering

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	checkpointPoll = 100 * time.Millisecond
	// Topic settings and takeovers bring a checkpoint forward, but to no less
	// than this after the last, which bounds the PUTs that they can cause.
	minCheckpointGap = time.Second
	checkpointRetry  = time.Second
	recordTimeout    = 30 * time.Second
	recordRetry      = 100 * time.Millisecond
	// A checkpoint stores the partitions that it has cut once their producers take this
	// much, and then cuts the next ones. That bounds its memory and its statements.
	maxProducerStateBytes = 16 << 20
)

var errLostCheckpoint = errors.New("the partition's checkpoint in Postgres is not the one in memory")

type checkpointState struct {
	// turn is held for the length of a checkpoint.
	turn chan struct{}
	wake wake.Signal
	// shrunk announces a smaller backlog.
	shrunk wake.Broadcast
}

// cut is a closed segment: a partition's pinned extents and its state, all as
// of one committed offset.
type cut struct {
	partition *Partition
	at        time.Time
	extents   []hotExtent
	size      int64
	open      []segment.OpenTransaction
	// row gets its segment from the upload.
	row model.PartitionCheckpoint
}

func (l *Log) checkpointLoop(ctx context.Context) error {
	poll := time.NewTicker(min(checkpointPoll, l.config.CheckpointInterval))
	defer poll.Stop()
	var last, surveyed time.Time
	trimmed := time.Now()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-poll.C:
		case <-l.checkpoints.wake:
		}
		now := time.Now()
		due := l.backlog() >= checkpointAt
		if gap := min(minCheckpointGap, l.config.CheckpointInterval); !due && now.Sub(last) >= gap && now.Sub(surveyed) >= gap/4 {
			due, surveyed = l.survey(now), now
		}
		var err error
		switch {
		case due:
			err = l.Checkpoint(ctx)
			last, trimmed = now, now
		case now.Sub(trimmed) >= l.config.CheckpointInterval:
			// Other brokers' checkpoints may have covered our rows.
			err, trimmed = l.trimJournal(ctx), now
		}
		if errors.Is(err, model.ErrFenced) || errors.Is(err, binding.ErrMismatch) {
			return err
		}
		switch {
		case err != nil:
			wake.Sleep(ctx, checkpointRetry)
		case due && l.backlog() >= checkpointAt:
			// What is pinned may not have committed yet, so there is nothing to cut.
			wake.Sleep(ctx, checkpointPoll/10)
		}
	}
}

// survey reports whether any partition wants a checkpoint, and tidies each.
func (l *Log) survey(now time.Time) bool {
	due := false
	for _, p := range l.all() {
		p.mu.Lock()
		if p.phase == leading {
			p.forgetEvicted()
			if p.topic.Load().Config.Compact && len(p.extents) > p.untiered {
				// These copies must not be served even if the policy changes again.
				p.extents = slices.Clone(p.pinned())
			}
			due = due || p.wantsCheckpoint(now)
		}
		p.mu.Unlock()
	}
	return due
}

func (p *Partition) wantsCheckpoint(now time.Time) bool {
	if p.untiered == 0 {
		return false
	}
	settings, age := p.topic.Load().Config, now.Sub(p.untieredSince)
	return p.inherited || age >= p.log.config.CheckpointInterval || age.Milliseconds() >= settings.SegmentMs ||
		p.bytes-p.pinned()[0].bytesBefore >= settings.SegmentBytes
}

// Checkpoint uploads all that has committed, and drops the journal below it.
func (l *Log) Checkpoint(ctx context.Context) error {
	if err := l.checkpoint(ctx, l.all); err != nil {
		return err
	}
	return l.trimJournal(ctx)
}

func (l *Log) trimJournal(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err := l.config.Journal.TrimJournal(ctx)
	if err != nil {
		l.member.Postgres.Failed(err)
	}
	return err
}

// checkpoint closes, uploads and records the hot segments of the partitions
// that chosen returns once it is this call's turn.
func (l *Log) checkpoint(ctx context.Context, chosen func() []*Partition) error {
	select {
	case l.checkpoints.turn <- struct{}{}:
		defer func() { <-l.checkpoints.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	partitions := slices.DeleteFunc(slices.Clone(chosen()), (*Partition).isTiered)
	if len(partitions) == 0 {
		return nil
	}
	began := time.Now()
	err := l.cutAndStore(ctx, partitions)
	if err == nil {
		l.config.Metrics.Log.CheckpointDuration.Observe(time.Since(began).Seconds())
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		l.config.Metrics.Log.CheckpointFailures.Inc()
	}
	return err
}

func (l *Log) cutAndStore(ctx context.Context, partitions []*Partition) error {
	asking, cancel := context.WithTimeout(ctx, recordTimeout)
	mayArchive, err := l.config.Checkpoints.MayArchiveProducers(asking)
	cancel()
	if err != nil {
		l.member.Postgres.Failed(err)
		return err
	}
	var cuts []*cut
	size := 0
	for i, p := range partitions {
		if c := p.cut(time.Now(), mayArchive); c != nil {
			cuts, size = append(cuts, c), size+c.row.Producers.Size()
		}
		if size >= maxProducerStateBytes || i == len(partitions)-1 && len(cuts) > 0 {
			if err := l.store(ctx, cuts); err != nil {
				return err
			}
			cuts, size = nil, 0
		}
	}
	return nil
}

// store uploads and records the cuts, and tells their partitions.
func (l *Log) store(ctx context.Context, cuts []*cut) error {
	err := l.config.Catalog.BeforeCheckpoint(ctx)
	if err == nil {
		err = l.config.Binding.BeforeCheckpoint(ctx)
	}
	if err != nil {
		l.bucketState.Failed(err)
		return err
	}
	objects, cuts, err := l.upload(ctx, cuts)
	if err != nil || len(cuts) == 0 {
		return err
	}
	recorded, err := l.record(ctx, objects, cuts)
	if err != nil {
		return err
	}
	for _, c := range cuts {
		if recorded[c.row.Partition] {
			c.partition.tiered(c)
		} else {
			// It has moved, or else a checkpoint that we gave up on has landed.
			l.reload(c.partition, errLostCheckpoint)
		}
	}
	return nil
}

// record repeats the checkpoint's transaction until its outcome is known.
func (l *Log) record(ctx context.Context, objects []model.Object, cuts []*cut) (map[int64]bool, error) {
	rows := make([]model.PartitionCheckpoint, len(cuts))
	for i, c := range cuts {
		rows[i] = c.row
	}
	for {
		attempt, cancel := context.WithTimeout(ctx, recordTimeout)
		recorded, err := l.config.Checkpoints.RecordCheckpoint(attempt, objects, rows)
		cancel()
		if err == nil || errors.Is(err, model.ErrFenced) {
			return recorded, err
		}
		l.member.Postgres.Failed(err)
		if !wake.Sleep(ctx, recordRetry) {
			return nil, err
		}
	}
}

// isTiered reports whether the partition has nothing to upload.
func (p *Partition) isTiered() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase != leading || p.untiered == 0
}

// cut returns nil if the partition has nothing to upload.
func (p *Partition) cut(now time.Time, mayArchive bool) *cut {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading || p.untiered == 0 {
		return nil
	}
	p.forgetEvicted()
	extents := p.pinned()
	return &cut{
		partition: p, at: now, extents: extents, size: p.bytes - extents[0].bytesBefore, open: p.producers.Open(),
		row: model.PartitionCheckpoint{
			Epoch: p.seat.Epoch, StableEnd: p.stableEnd, Producers: p.producers.Cut(mayArchive),
			Aborts: slices.Clone(p.aborts), ReplayFrom: extents[len(extents)-1].journalID,
		},
	}
}

// tiered notes that the cut is in the bucket.
func (p *Partition) tiered(c *cut) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.contents == nil {
		return
	}
	p.tieredEnd, p.untiered = c.row.End, p.untiered-len(c.extents)
	p.untieredSince, p.inherited = c.at, false
	p.aborts = slices.Clone(p.aborts[len(c.row.Aborts):])
	p.tieredAborts = p.tieredAborts || len(c.row.Aborts) > 0
	p.producers.Stored(c.row.Producers, c.row.End)
	p.log.unpin(c.extents)
}
