package coordinator

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

const (
	maxBatchRows     = 4096
	maxSnapshotBytes = 8 << 20 // a statement ends with the snapshot that passes this
	maxCommitBytes   = 4 << 20 // a batch ends with the commit that passes this
	maxQueuedBatches = 256
)

// writer stores changes in the order in which they were made, so a partition's
// next owner hears of it only after the last owner's commits are in. Whatever
// arrives during one statement shares the next.
type writer struct {
	store    metadata.GroupStore
	postgres *outage.Reporter
	work     wake.Signal
	stopped  chan struct{}
	number   int64 // of the last batch begun; only run uses it

	mu    sync.Mutex
	queue []*batch // not yet begun
}

type offsetKey struct {
	group     string
	partition group.Partition
}

type dirtyGroup struct {
	shard *shard
	seat  model.Leadership
	entry *entry
}

// A batch holds groups and commits, or else one job.
type batch struct {
	groups  map[string]dirtyGroup
	commits map[offsetKey]model.OffsetCommit
	job     func(ctx context.Context, number int64) error
	// offsetBytes is at least the size of commits.
	offsetBytes int64

	done chan struct{}
	// held has the epochs of the shards that were still ours. Read it after done.
	held map[int64]int32
}

// A receipt stands for a queued write. The zero value stands for none.
type receipt struct {
	batch   *batch
	seat    model.Leadership
	stopped <-chan struct{}
}

// wait returns nil once the write has committed.
func (r receipt) wait(ctx context.Context) error {
	if r.batch == nil {
		return nil
	}
	select {
	case <-r.batch.done:
	case <-r.stopped:
		return ErrNotCoordinator
	case <-ctx.Done():
		return errUnavailable
	case <-time.After(patience):
		return errUnavailable
	}
	if epoch, ok := r.batch.held[r.seat.ID]; !ok || epoch != r.seat.Epoch {
		return ErrNotCoordinator
	}
	return nil
}

func newWriter(store metadata.GroupStore, postgres *outage.Reporter) *writer {
	return &writer{store: store, postgres: postgres, work: wake.NewSignal(), stopped: make(chan struct{})}
}

func (w *writer) backlogged() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.queue) >= maxQueuedBatches
}

func (w *writer) queuedOffsetBytes() (n int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range w.queue {
		n += b.offsetBytes
	}
	return n
}

func (b *batch) full() bool {
	return b.job != nil || len(b.groups)+len(b.commits) >= maxBatchRows || b.offsetBytes >= maxCommitBytes
}

// add lets fill write to the last batch, if that has room, or else to a new one.
func (w *writer) add(seat model.Leadership, fill func(*batch)) receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.queue); n == 0 || w.queue[n-1].full() {
		b := newBatch()
		b.groups, b.commits = map[string]dirtyGroup{}, map[offsetKey]model.OffsetCommit{}
		w.queue = append(w.queue, b)
		w.work.Notify()
	}
	b := w.queue[len(w.queue)-1]
	fill(b)
	return receipt{batch: b, seat: seat, stopped: w.stopped}
}

func newBatch() *batch { return &batch{done: make(chan struct{}), held: map[int64]int32{}} }

func (w *writer) save(s *shard, e *entry) receipt {
	return w.add(s.seat, func(b *batch) { b.groups[e.id] = dirtyGroup{shard: s, seat: s.seat, entry: e} })
}

func (w *writer) commit(seat model.Leadership, groupID string, offsets []model.GroupOffset, retention time.Duration) receipt {
	return w.add(seat, func(b *batch) {
		b.offsetBytes += model.OffsetBytes(groupID, offsets)
		for _, o := range offsets {
			b.commits[offsetKey{groupID, partitionOf(o)}] = model.OffsetCommit{GroupOffset: o, Group: groupID, Shard: seat, Retention: retention}
		}
	})
}

// do queues a statement of its own, which must be safe to repeat.
func (w *writer) do(seat model.Leadership, statement func(context.Context, model.ShardWrite) error) receipt {
	b := newBatch()
	b.job = func(ctx context.Context, number int64) error {
		err := statement(ctx, model.ShardWrite{Shard: seat, Number: number})
		if err == nil {
			b.held[seat.ID] = seat.Epoch
		} else if !errors.Is(err, model.ErrFenced) {
			return err
		}
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = append(w.queue, b)
	w.work.Notify()
	return receipt{batch: b, seat: seat, stopped: w.stopped}
}

// drain returns once everything queued so far has been written.
func (w *writer) drain(ctx context.Context) error {
	last := w.do(model.Leadership{}, func(context.Context, model.ShardWrite) error { return nil })
	select {
	case <-last.batch.done:
		return nil
	case <-w.stopped:
		return ErrNotCoordinator
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *writer) next() *batch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		return nil
	}
	b := w.queue[0]
	w.queue = slices.Delete(w.queue, 0, 1)
	return b
}

// run repeats a batch until it succeeds, since memory is already ahead of it.
func (w *writer) run(ctx context.Context) {
	defer close(w.stopped)
	for ctx.Err() == nil {
		b := w.next()
		if b == nil {
			select {
			case <-w.work:
			case <-ctx.Done():
			}
			continue
		}
		for err := w.write(ctx, b); err != nil; err = w.write(ctx, b) {
			w.postgres.Failed(err)
			if !wake.Sleep(ctx, retryInterval) {
				return
			}
		}
		b.groups, b.commits, b.job = nil, nil, nil // receipts outlive them
		close(b.done)
	}
}

func (w *writer) write(ctx context.Context, b *batch) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	w.number++
	if b.job != nil {
		return b.job(ctx, w.number)
	}
	clear(b.held)
	commits := slices.Collect(maps.Values(b.commits))
	for dirty := slices.Collect(maps.Values(b.groups)); len(dirty)+len(commits) > 0; commits = nil {
		write := model.GroupWrite{Number: w.number, Commits: commits}
		for size := 0; len(dirty) > 0 && size < maxSnapshotBytes; dirty = dirty[1:] {
			g := dirty[0].shard.snapshot(dirty[0].entry)
			write.Groups = append(write.Groups, model.SavedGroup{Group: g, Shard: dirty[0].seat, Empty: g.State == string(group.Empty)})
			size += len(g.Snapshot)
		}
		held, err := w.store.Write(ctx, write)
		if err != nil {
			return err
		}
		// A shard counts as held only if the last statement that touched it says so.
		for _, g := range write.Groups {
			delete(b.held, g.Shard.ID)
		}
		maps.Copy(b.held, held)
	}
	return nil
}
