package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

// errGap means that acknowledged offsets are in neither a segment nor the journal. To serve the partition would give
// them out again.
var errGap = errors.New("the log has a gap")

const (
	firstLoadRetry  = 100 * time.Millisecond
	maxLoadRetry    = 2 * time.Second
	takeoverTimeout = time.Minute
)

// loader takes partitions over in the background. It rebuilds each from its last checkpoint and the journal's rows
// above that, and asks the bucket nothing.
type loader struct {
	checkpoints    metadata.CheckpointStore
	replayer       *journal.Replayer
	backlog        *backlog
	producerMemory *producerMemory
	logger         *slog.Logger
	tasks          *tasks.Group
}

// start loads the partitions together, so that a journal row which they share is read once. It keeps trying those that
// fail, until they are loaded or stopped.
func (l *loader) start(partitions []*Partition) {
	if len(partitions) == 0 {
		return
	}
	l.tasks.Go(func(ctx context.Context) {
		logged := map[*Partition]string{}
		for pause := firstLoadRetry; ; pause = min(2*pause, maxLoadRetry) {
			failed := l.load(ctx, partitions)
			partitions = slices.DeleteFunc(partitions, func(p *Partition) bool { return failed[p] == nil })
			if len(partitions) == 0 || ctx.Err() != nil {
				return
			}
			l.logFailures(failed, logged)
			if !wake.Sleep(ctx, pause) {
				return
			}
		}
	})
}

// logFailures logs each gap once. Of the other failures it logs only the first, since they usually share one outage.
func (l *loader) logFailures(failed map[*Partition]error, logged map[*Partition]string) {
	for p, err := range failed {
		if len(logged) == 0 || errors.Is(err, errGap) && logged[p] != err.Error() {
			l.logger.Error("a partition is stopped until its log can be rebuilt",
				"partition", p.String(), "partitions_stopped", len(failed), "error", err)
			logged[p] = err.Error()
		}
	}
}

// rebuild is one partition's log while it is being loaded. After the first error, the remaining steps pass over it.
type rebuild struct {
	*contents
	// releasedEnd is where the last leader that released the partition said its log ended.
	releasedEnd int64
	importEnd   int64
	err         error
}

// load makes one attempt to load the partitions, and returns the errors of those that should be tried again.
func (l *loader) load(ctx context.Context, partitions []*Partition) map[*Partition]error {
	ids := make([]int64, len(partitions))
	for i, p := range partitions {
		ids[i] = p.ID()
	}
	readCtx, cancel := context.WithTimeout(ctx, takeoverTimeout)
	stored := l.producerMemory.newDecoder(len(partitions))
	takeover, readErr := l.checkpoints.ReadTakeover(readCtx, ids, stored.decode)
	cancel()

	rebuilds := make(map[int64]*rebuild, len(partitions))
	for _, p := range partitions {
		last := takeover.Checkpoints[p.ID()]
		r := &rebuild{releasedEnd: last.ReleasedEnd, err: cmp.Or(readErr, stored.errs[p.ID()]), contents: &contents{
			tieredEnd:       last.TieredEnd,
			highWatermark:   last.TieredEnd,
			hasTieredAborts: last.LongestAbort > 0,
			producers:       stored.tables[p.ID()],
		}}
		if r.err == nil && last.Leadership != p.leadership {
			r.err = ErrNotLeader
		}
		r.importEnd, rebuilds[p.ID()] = p.importEnd(), r
	}
	var refused []hot.Extent
	l.replayer.Replay(ctx, takeover.Journal, func(partition int64, run journal.Run, err error) {
		r := rebuilds[partition]
		if r.err = cmp.Or(r.err, err); r.err == nil {
			r.err = r.replay(run)
		}
		if r.err != nil {
			refused = append(refused, run.Extents...)
		}
	})
	l.backlog.unpin(refused)
	for _, p := range partitions {
		// If the journal itself is damaged, the partition must stop rather than take records that it can never upload.
		if r := rebuilds[p.ID()]; p.reloaded && r.err == nil {
			r.err = hot.Load(ctx, r.pinned())
		}
	}
	l.beginEpochs(ctx, partitions, rebuilds)

	failed := map[*Partition]error{}
	for _, p := range partitions {
		if err := p.install(rebuilds[p.ID()]); err != nil {
			failed[p] = err
		}
	}
	return failed
}

// replay adds a run from the journal, which must begin exactly where the log ends. A gap that an import has left is
// part of the run, so it cannot be mistaken for a row that is missing.
func (r *rebuild) replay(run journal.Run) error {
	if base := run.Extents[0].Base - run.Gap; base != r.highWatermark {
		return fmt.Errorf("%w: it reaches offset %d and the journal goes on at %d", errGap, r.highWatermark, base)
	}
	r.extend(run, r.importEnd, time.Now())
	r.replayed = true
	return nil
}

// beginEpochs records in Postgres that each new leader epoch begins where its rebuilt log ends, and reads the
// partitions' restore points. If it cannot, their rebuilds fail.
func (l *loader) beginEpochs(ctx context.Context, partitions []*Partition, rebuilds map[int64]*rebuild) {
	var starts []model.OffsetEpoch
	for _, p := range partitions {
		// Epoch 0 always begins at offset 0, and cannot follow a restore.
		if r := rebuilds[p.ID()]; r.err == nil && p.Epoch() > 0 {
			starts = append(starts, model.OffsetEpoch{Partition: p.ID(), Offset: r.highWatermark, Epoch: p.Epoch()})
		}
	}
	if len(starts) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, takeoverTimeout)
	defer cancel()
	restores, err := l.checkpoints.BeginEpochs(ctx, starts)
	for _, start := range starts {
		rebuilds[start.Partition].err = err
	}
	for _, p := range partitions {
		p.restores = restores[p.ID()]
	}
}

// install starts to serve a rebuilt log. It drops the log if the rebuild failed or the partition has been stopped.
func (p *Partition) install(r *rebuild) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.endLoadWait()
	if known := max(r.releasedEnd, p.knownEnd); r.err == nil && r.highWatermark < known {
		r.err = fmt.Errorf("%w: it reaches offset %d and had reached %d", errGap, r.highWatermark, known)
	}
	if p.phase == stopped {
		p.log.backlog.unpin(r.pinned())
		return nil
	}
	if r.err != nil {
		p.log.backlog.unpin(r.pinned())
		p.phase = loadFailed
		return r.err
	}
	r.logEndOffset = r.highWatermark
	r.lastStableOffset = r.producers.LastStableOffset(r.highWatermark)
	r.loadedAt = time.Now()
	p.contents = r.contents
	p.phase = leading
	p.followImport()
	return nil
}

// reload stops a partition whose local state cannot be trusted. In the background it puts a new Partition in its place,
// at the same leader epoch, which is loaded as in a takeover.
func (p *Partition) reload(cause error) {
	p.mu.Lock()
	wasLeading := p.phase == leading
	if wasLeading {
		p.phase = stopped
	}
	p.mu.Unlock()
	if !wasLeading {
		return
	}
	p.refusesBatches.Store(true)
	l := p.log
	l.logger.Warn("rebuilding a partition from its checkpoint and the journal", "partition", p.String(), "cause", cause)
	l.loader.tasks.Go(func(ctx context.Context) {
		handover, err := p.unload(ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil && !p.releasing {
			fresh := l.newPartition(p.topic.Load(), p.index, p.leadership)
			fresh.knownEnd, fresh.reloaded = handover.LogEndOffset, true
			l.partitions[p.ID()] = fresh
			l.loader.start([]*Partition{fresh})
		}
	})
}
