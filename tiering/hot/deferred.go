package hot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/record"
)

// parallelLoads is how many files one call of Load fetches at a time.
const parallelLoads = 4

var errNotLoaded = errors.New("the batches have not been fetched from the journal")

// Fetch gets the bytes of a deferred file. It calls write with the runs whose headers were added to the file, in the
// same order, and returns its error. It wraps ErrDamaged if the bytes are missing or wrong.
type Fetch func(ctx context.Context, write func(runs [][]record.Batch) error) error

// Deferred is a hot file whose bytes are fetched when they are first wanted. It lets a leader serve a partition, and
// acknowledge a batch, before it has read those bytes from the journal. It has no file on the disk: its bytes join
// those of other writes, so there may be any number of them.
type Deferred struct {
	store *Store
	file  *file
	fetch Fetch
	// loading is the fetch that is under way, or nil. The store's lock protects it.
	loading *load
	// home is nil until the bytes have been fetched. Their pins then pass to its file.
	home atomic.Pointer[home]
}

// home is where the bytes of a deferred file begin in another file.
type home struct {
	file     *file
	position int64
}

// holder returns the file that has f's bytes and pins, and where in it they begin.
func (f *file) holder() (*file, int64) {
	if f.deferred != nil {
		if h := f.deferred.home.Load(); h != nil {
			return h.file, h.position
		}
	}
	return f, 0
}

// load is one attempt to fetch a deferred file. err is set before done is closed.
type load struct {
	done chan struct{}
	err  error
}

// notLoaded is the reader of a deferred file until its bytes are there.
type notLoaded struct{}

func (notLoaded) ReadAt([]byte, int64) (int, error) { return 0, errNotLoaded }

// Defer returns an empty deferred file. All its extents must be added before any is loaded or unpinned.
func (s *Store) Defer(fetch Fetch) *Deferred {
	d := &Deferred{store: s, file: &file{}, fetch: fetch}
	d.file.deferred = d
	d.file.reader.Store(new(io.ReaderAt(notLoaded{})))
	return d
}

// Add returns pinned extents for a run of consecutive batches, of which it needs only the headers.
func (d *Deferred) Add(headers []record.Batch) []Extent {
	planned, count, size := planExtents([][]record.Batch{headers})
	s, f := d.store, d.file
	s.mu.Lock()
	defer s.mu.Unlock()
	place(planned, f, f.size)
	f.size, f.extents = f.size+size, f.extents+count
	s.pin(f, size, count)
	return planned[0]
}

// Loaded reports whether the extent can be read without a call of Load.
func (e Extent) Loaded() bool { return e.file.deferred == nil || !e.file.awaitsLoad() }

func (f *file) awaitsLoad() bool { return f.deferred.home.Load() == nil && f.reader.Load() != nil }

// Load fetches the bytes of those extents that are deferred. Call it before reading them. Callers share a fetch, and it
// goes on if they stop waiting.
func Load(ctx context.Context, extents []Extent) error {
	first := slices.IndexFunc(extents, func(e Extent) bool { return !e.Loaded() })
	if first < 0 {
		return nil
	}
	g, waiting := errgroup.WithContext(ctx)
	g.SetLimit(parallelLoads)
	begun := map[*file]bool{}
	for _, e := range extents[first:] {
		if !begun[e.file] && !e.Loaded() {
			begun[e.file] = true
			g.Go(func() error { return e.file.deferred.await(waiting) })
		}
	}
	return g.Wait()
}

func (d *Deferred) await(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l := d.begin()
	if l == nil {
		return nil
	}
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// begin returns the fetch that is under way, or starts one. It returns nil if the file is loaded, or is gone or about
// to go. A read of it then tells which.
func (d *Deferred) begin() *load {
	s := d.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.loading != nil || !d.file.awaitsLoad() {
		return d.loading
	}
	l := &load{done: make(chan struct{})}
	started := s.tasks.Go(func(ctx context.Context) {
		l.err = d.fetch(ctx, d.write)
		s.mu.Lock()
		d.loading = nil
		if l.err == nil {
			d.fetch = nil // It holds a pointer for each run.
		}
		s.mu.Unlock()
		close(l.done)
	})
	if started {
		d.loading = l
	}
	return d.loading
}

// write puts the fetched bytes on the disk. If the disk refuses them, they stay in memory as far as that has space.
func (d *Deferred) write(runs [][]record.Batch) error {
	// Producers wait once the budget is used up. What has committed by then must still fit, or no checkpoint could end.
	const maxInMemory = 2 * memory.UnwrittenHotSegments
	s, f := d.store, d.file
	holder, position, err := s.writeToDisk(runs, f.size, f.extents)
	if err != nil {
		if s.Pinned().InMemory+f.size > maxInMemory {
			return fmt.Errorf("write the journal's batches to local disk: %w", err)
		}
		holder, position = s.keepInMemory(runs, f.size, f.extents), 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The write has pinned all the extents anew, of which some may have been unpinned already.
	s.pin(holder, f.pinnedBytes-f.size, f.pins-f.extents)
	s.pin(f, -f.pinnedBytes, -f.pins)
	if f.reader.Load() != nil { // Otherwise it has been evicted meanwhile.
		d.home.Store(&home{holder, position})
	}
	if holder.inMemory && holder.pins == 0 {
		s.evict(func(f *file) bool { return f.inMemory })
	}
	return nil
}
