package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// errGap means that acknowledged offsets are in neither a segment nor the
// journal. Serving on would give them out again.
var errGap = errors.New("the log has a gap")

const (
	firstLoadRetry = 100 * time.Millisecond
	maxLoadRetry   = 2 * time.Second
	takeoverRead   = time.Minute
)

// startLoading loads partitions together, and keeps trying those that fail.
func (l *Log) startLoading(partitions []*Partition) {
	if len(partitions) == 0 {
		return
	}
	l.loads.Go(func(ctx context.Context) {
		logged := map[*Partition]string{}
		for pause := firstLoadRetry; ; pause = min(2*pause, maxLoadRetry) {
			failed := l.load(ctx, partitions)
			partitions = slices.DeleteFunc(partitions, func(p *Partition) bool { return failed[p] == nil })
			if len(partitions) == 0 || ctx.Err() != nil {
				return
			}
			l.logLoadFailures(failed, logged)
			if !wake.Sleep(ctx, pause) {
				return
			}
		}
	})
}

// logLoadFailures names each partition with a gap, and one of the others, whose
// cause is usually an outage that they share.
func (l *Log) logLoadFailures(failed map[*Partition]error, logged map[*Partition]string) {
	first := len(logged) == 0
	for p, err := range failed {
		if gap := errors.Is(err, errGap); first || gap && logged[p] != err.Error() {
			l.config.Logger.Error("a partition is stopped until its log can be rebuilt",
				"partition", p.String(), "partitions_stopped", len(failed), "error", err)
			logged[p], first = err.Error(), false
		}
	}
}

// rebuild is one partition's log during a load.
type rebuild struct {
	*contents
	mustReach int64
	err       error
}

// load rebuilds partitions from their checkpoints and the journal, and returns
// why it could not for those that should be tried again.
func (l *Log) load(ctx context.Context, partitions []*Partition) map[*Partition]error {
	ids := make([]int64, len(partitions))
	for i, p := range partitions {
		ids[i] = p.seat.ID
	}
	readCtx, cancel := context.WithTimeout(ctx, takeoverRead)
	loader := l.newProducerLoader(len(partitions))
	takeover, readErr := l.config.Checkpoints.ReadTakeover(readCtx, ids, loader.restore)
	cancel()

	rebuilds := make(map[int64]*rebuild, len(partitions))
	for _, p := range partitions {
		id := p.seat.ID
		rebuilds[id] = newRebuild(p.seat, takeover.Checkpoints[id], loader.tables[id], cmp.Or(readErr, loader.errs[id]))
	}
	journal.Replayer{
		Store: l.member.Session().Database, Bucket: l.config.Bucket, Hot: l.hot,
		Apply: func(partition int64, run journal.Run) {
			if !rebuilds[partition].apply(run) {
				l.hot.Unpin(run.Extents)
			}
		},
		Fail: func(partition int64, err error) {
			if r := rebuilds[partition]; r.err == nil {
				r.err = err
			}
		},
	}.Replay(ctx, takeover.Journal)
	restores := l.beginEpochs(ctx, partitions, rebuilds)

	failed := map[*Partition]error{}
	for _, p := range partitions {
		p.epochs.restores = restores[p.seat.ID]
		if err := p.install(rebuilds[p.seat.ID]); err != nil {
			failed[p] = err
		}
	}
	return failed
}

func newRebuild(seat model.Leadership, checkpoint model.Checkpoint, table *producers.Table, readErr error) *rebuild {
	r := &rebuild{mustReach: checkpoint.ReleasedEnd, err: readErr, contents: &contents{
		tieredEnd: checkpoint.TieredEnd, end: checkpoint.TieredEnd, tieredAborts: checkpoint.LongestAbort > 0,
		producers: table,
	}}
	if r.err == nil && checkpoint.Leadership != seat {
		r.err = ErrNotLeader
	}
	return r
}

// apply reports whether it has taken the run.
func (r *rebuild) apply(run journal.Run) bool {
	if base := run.Extents[0].Base; r.err == nil && base != r.end {
		r.err = fmt.Errorf("%w: it reaches offset %d and the journal goes on at %d", errGap, r.end, base)
	}
	if r.err != nil {
		return false
	}
	r.extend(run, time.Now())
	r.inherited = true
	return true
}

// install starts to serve a rebuilt log, unless it failed or is no longer wanted.
func (p *Partition) install(r *rebuild) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.settle()
	if mustReach := max(r.mustReach, p.mustReach); r.err == nil && r.end < mustReach {
		r.err = fmt.Errorf("%w: it reaches offset %d and had reached %d", errGap, r.end, mustReach)
	}
	if p.phase == stopped {
		p.log.unpin(r.pinned())
		return nil
	}
	if r.err != nil {
		p.log.unpin(r.pinned())
		return r.err
	}
	r.next, r.stableEnd = r.end, r.producers.LastStableOffset(r.end)
	p.contents, p.phase, r.loadedAt = r.contents, leading, time.Now()
	return nil
}

// reload replaces a partition whose local state cannot be trusted by one that
// is loaded as on takeover, at the same epoch.
func (l *Log) reload(p *Partition, cause error) {
	p.mu.Lock()
	first := p.phase == leading
	if first {
		p.phase = stopped
	}
	p.mu.Unlock()
	if !first {
		return
	}
	l.config.Logger.Warn("rebuilding a partition from its checkpoint and the journal", "partition", p.String(), "cause", cause)
	l.loads.Go(func(ctx context.Context) {
		handover, err := p.drain(ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil && !p.leaving {
			fresh := l.newPartition(p.topic.Load(), p.index, p.seat)
			fresh.mustReach = handover.LogEndOffset
			l.partitions[p.seat.ID] = fresh
			l.startLoading([]*Partition{fresh})
		}
	})
}
