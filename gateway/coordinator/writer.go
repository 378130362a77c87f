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

// writer stores the changes of all groups in Postgres, in the order in which they were made. A consumer therefore hears
// that it has been assigned a partition only after the last consumer's commits are stored. The changes that arrive
// during one statement share the next.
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

// dirtyGroup is a group whose state has to be stored. Its snapshot is taken only when the write begins.
type dirtyGroup struct {
	shard      *shard
	leadership model.Leadership
	entry      *entry
}

// batch is one step of the writer. It holds groups and commits, or else one job, which is a statement of its own.
type batch struct {
	groups  map[string]dirtyGroup
	commits map[offsetKey]model.OffsetCommit
	job     func(ctx context.Context, number int64) error
	// offsetBytes is at least the size of commits.
	offsetBytes int64

	done chan struct{}
	// led has the epochs of the shards that this broker still led when the batch was stored. Read it after done.
	led map[int64]int32
}

// queuedWrite lets a request wait for a write. The zero value stands for no write.
type queuedWrite struct {
	batch      *batch
	leadership model.Leadership
	stopped    <-chan struct{}
}

// wait returns nil once the write has committed, and ErrNotCoordinator if the shard had moved.
func (q queuedWrite) wait(ctx context.Context) error {
	if q.batch == nil {
		return nil
	}
	select {
	case <-q.batch.done:
	case <-q.stopped:
		return ErrNotCoordinator
	case <-ctx.Done():
		return errUnavailable
	case <-time.After(requestTimeout):
		return errUnavailable
	}
	if epoch, ok := q.batch.led[q.leadership.ID]; !ok || epoch != q.leadership.Epoch {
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

// add lets fill write to the last batch, or to a new one if that is full.
func (w *writer) add(leadership model.Leadership, fill func(*batch)) queuedWrite {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.queue); n == 0 || w.queue[n-1].full() {
		b := newBatch()
		b.groups = map[string]dirtyGroup{}
		b.commits = map[offsetKey]model.OffsetCommit{}
		w.queue = append(w.queue, b)
		w.work.Notify()
	}
	b := w.queue[len(w.queue)-1]
	fill(b)
	return queuedWrite{batch: b, leadership: leadership, stopped: w.stopped}
}

func newBatch() *batch { return &batch{done: make(chan struct{}), led: map[int64]int32{}} }

func (w *writer) save(s *shard, e *entry) queuedWrite {
	dirty := dirtyGroup{shard: s, leadership: s.leadership, entry: e}
	return w.add(s.leadership, func(b *batch) { b.groups[e.id] = dirty })
}

func (w *writer) commit(
	leadership model.Leadership, groupID string, offsets []model.GroupOffset, retention time.Duration,
) queuedWrite {
	return w.add(leadership, func(b *batch) {
		b.offsetBytes += model.OffsetBytes(groupID, offsets)
		for _, o := range offsets {
			commit := model.OffsetCommit{GroupOffset: o, Group: groupID, Shard: leadership, Retention: retention}
			b.commits[offsetKey{groupID, partitionOf(o)}] = commit
		}
	})
}

// do queues a statement of its own. It must be safe to repeat, and return model.ErrFenced if the shard has moved.
func (w *writer) do(leadership model.Leadership, statement func(context.Context, model.ShardWrite) error) queuedWrite {
	b := newBatch()
	b.job = func(ctx context.Context, number int64) error {
		err := statement(ctx, model.ShardWrite{Shard: leadership, Number: number})
		if err == nil {
			b.led[leadership.ID] = leadership.Epoch
		}
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = append(w.queue, b)
	w.work.Notify()
	return queuedWrite{batch: b, leadership: leadership, stopped: w.stopped}
}

// awaitQueued returns once everything queued so far has been written.
func (w *writer) awaitQueued(ctx context.Context) error {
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

// run writes the batches in order. It repeats each until its outcome is known, since the groups in memory have already
// changed.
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
		write := func(ctx context.Context) error { return w.write(ctx, b) }
		err := metadata.RepeatUntilKnown(ctx, w.postgres, statementTimeout, write)
		if err != nil && !errors.Is(err, model.ErrFenced) {
			return
		}
		b.groups, b.commits, b.job = nil, nil, nil // A queuedWrite may keep the batch for long.
		close(b.done)
	}
}

func (w *writer) write(ctx context.Context, b *batch) error {
	w.number++
	if b.job != nil {
		return b.job(ctx, w.number)
	}
	clear(b.led)
	commits := slices.Collect(maps.Values(b.commits))
	for dirty := slices.Collect(maps.Values(b.groups)); len(dirty)+len(commits) > 0; commits = nil {
		write := model.GroupWrite{Number: w.number, Commits: commits}
		for size := 0; len(dirty) > 0 && size < maxSnapshotBytes; dirty = dirty[1:] {
			g := dirty[0].shard.snapshot(dirty[0].entry)
			saved := model.SavedGroup{Group: g, Shard: dirty[0].leadership, Empty: g.State == string(group.Empty)}
			write.Groups = append(write.Groups, saved)
			size += len(g.Snapshot)
		}
		led, err := w.store.Write(ctx, write)
		if errors.Is(err, model.ErrFenced) {
			// This comes from the check of a new connection, and says nothing about the shards. The batch must not
			// be skipped, so only the error's text is passed on, and the write is repeated until the session has ended.
			return errors.New(err.Error())
		}
		if err != nil {
			return err
		}
		// A shard counts as led only if the last statement that touched it says so.
		for _, g := range write.Groups {
			delete(b.led, g.Shard.ID)
		}
		maps.Copy(b.led, led)
	}
	return nil
}
