package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// This many objects are fetched at a time, and this many wait for that. Any more are fetched only when a read or a
	// checkpoint wants them.
	parallelPortions  = 8
	maxQueuedPortions = 1024
	// The batches are copied to be stamped, so this bounds that memory.
	parallelStamps = 2
)

// ReadObject calls use with a range of a journal object, which use must neither change nor keep. Calls for the same
// range at about the same time share one GET.
type ReadObject func(ctx context.Context, object hot.Object, start, end int64, use func(data []byte) error) error

// portionFetcher brings the bytes that other brokers have uploaded for this leader to its local disk, soon after their
// pointers have committed. An object's pointers may come in many flushes, and each flush has a deferred file for it.
// They all ask for the leader's whole Portion, so they share one GET.
type portionFetcher struct {
	read     ReadObject
	bucket   bucket.Bucket
	hot      *hot.Store
	stamping *semaphore.Weighted
	// keys are those objects in waiting that nobody has begun to fetch, oldest first.
	keys chan string

	mu sync.Mutex
	// waiting has, by the key of an object, one extent of each of its files that has yet to be fetched.
	waiting map[string][]hot.Extent
}

func newPortionFetcher(read ReadObject, b bucket.Bucket, store *hot.Store) *portionFetcher {
	return &portionFetcher{
		read: read, bucket: b, hot: store, stamping: semaphore.NewWeighted(parallelStamps),
		keys: make(chan string, maxQueuedPortions), waiting: map[string][]hot.Extent{},
	}
}

// portionFile is the deferred hot file for one flush's pointers into one portion.
type portionFile struct {
	*hot.Deferred
	fetcher *portionFetcher
	portion Portion
	pieces  []Piece
	size    int64
	first   hot.Extent
}

// portionFiles are the files of one flush.
type portionFiles map[portionID]*portionFile

// portionID tells portions apart. A leader has two in one object if a partition has moved to it.
type portionID struct {
	key   string
	start int64
}

// add returns the extents of a pointer whose batches are only headers.
func (f *portionFetcher) add(files portionFiles, p pointer) []hot.Extent {
	id := portionID{p.object.Key, p.portion.Start}
	file := files[id]
	if file == nil {
		file = &portionFile{fetcher: f, portion: *p.portion}
		file.Deferred, files[id] = f.hot.Defer(file.fetch), file
	}
	piece := p.pieceIn(id.key)
	file.pieces, file.size = append(file.pieces, piece), file.size+piece.Size()
	extents := file.Add(p.batches)
	file.first = extents[0]
	return extents
}

// enqueue has the files of a flush fetched in the background.
func (f *portionFetcher) enqueue(files portionFiles) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, file := range files {
		earlier, isQueued := f.waiting[id.key]
		if !isQueued {
			select {
			case f.keys <- id.key:
			default:
				continue
			}
		}
		f.waiting[id.key] = append(earlier, file.first)
	}
}

// run fetches the files that are enqueued, until ctx ends. After a failure it leaves the rest of that object's files to
// whoever wants them, who then deals with the error.
func (f *portionFetcher) run(ctx context.Context) {
	for {
		select {
		case key := <-f.keys:
			for extents := f.take(key, true); len(extents) > 0; {
				extents = f.take(key, hot.Load(ctx, extents) == nil)
			}
		case <-ctx.Done():
			return
		}
	}
}

// take returns the files that wait for an object. If there are none, or they are not wanted, it forgets the object.
func (f *portionFetcher) take(key string, wanted bool) []hot.Extent {
	f.mu.Lock()
	defer f.mu.Unlock()
	extents := f.waiting[key]
	if f.waiting[key] = nil; len(extents) == 0 || !wanted {
		delete(f.waiting, key)
		return nil
	}
	return extents
}

// fetch implements hot.Fetch.
func (f *portionFile) fetch(ctx context.Context, write func([][]record.Batch) error) error {
	fetcher, p := f.fetcher, f.portion
	var writeErr error
	use := func(data []byte) error {
		if err := fetcher.stamping.Acquire(ctx, 1); err != nil {
			return err
		}
		defer fetcher.stamping.Release(1)
		stamped := bufpool.Get(int(f.size))
		defer bufpool.Put(stamped)
		runs, err := f.stamp(data, stamped)
		if err == nil {
			writeErr = write(runs)
		}
		return err
	}
	err := fetcher.read(ctx, *p.Object, p.Start, p.End, use)
	if errors.Is(err, record.ErrCorrupt) {
		// Another journal bucket may have a good copy.
		data := bufpool.Get(int(p.End - p.Start))
		defer bufpool.Put(data)
		readCopy := func(ctx context.Context, from bucket.Bucket) error {
			if err := from.ReadAt(ctx, p.Object.Key, data, p.Start); err != nil {
				return err
			}
			return use(data)
		}
		if err = bucket.ReadAnyCopy(ctx, fetcher.bucket, p.Object.Key, p.End-p.Start, readCopy); err != nil {
			err = fmt.Errorf("journal object %q: %w", p.Object.Key, err)
		}
	}
	if segment.IsDamage(err) {
		return fmt.Errorf("%w: %w", hot.ErrDamaged, err)
	}
	return errors.Join(err, writeErr)
}

// stamp copies the file's pieces from the portion's bytes to into, and returns their batches, stamped and checked.
func (f *portionFile) stamp(portion, into []byte) (runs [][]record.Batch, err error) {
	runs = make([][]record.Batch, len(f.pieces))
	for i, piece := range f.pieces {
		n := copy(into[:piece.Size()], portion[piece.bytes.start-f.portion.Start:])
		if runs[i], err = piece.Stamp(into[:n], piece.bytes.start); err != nil {
			return nil, err
		}
		into = into[n:]
	}
	return runs, nil
}
