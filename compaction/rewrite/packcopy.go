package rewrite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	copyDiskBytes    = 512 << 20
	copyGetBytes     = 8 << 20
	parallelCopyGets = 4
	// A pack that is read out of order would be fetched over and over. After this many times, it is read directly.
	maxCopies = 8
)

// PackCopy is a segment.Source that reads each pack once, in large GETs, however many partitions share it. It keeps
// what it has read on local disk. If the packs do not fit there, each has a window that moves through it, which works
// because they are all sorted alike. Its owner calls Include before the first read, and Close after the last.
type PackCopy struct {
	bucket    segment.Source
	diskBytes int64
	parts     map[string]*copiedPart
	open      func() (*os.File, error)
	file      *os.File
	// gets has a token for each GET in flight, which bounds their memory.
	gets chan struct{}
}

// copiedPart is the bytes of an object from start to end, which hold all that will be read of it.
type copiedPart struct {
	start, end int64
	reads      int64
	// The part has room for this many bytes at position in the file.
	room, position int64

	mu sync.Mutex
	// The file has the bytes from windowStart to windowEnd.
	windowStart, windowEnd int64
	fetched                int64
	unreadable             bool
}

func (p *copiedPart) size() int64 { return p.end - p.start }

// savesGets reports whether the copy takes fewer GETs than the reads would.
func (p *copiedPart) savesGets() bool { return p.reads > 1+p.size()/copyGetBytes }

// NewPackCopy returns a copy that asks scratch for a file if it needs one.
func NewPackCopy(from segment.Source, scratch func() (*os.File, error)) *PackCopy {
	c := &PackCopy{
		bucket: from, diskBytes: copyDiskBytes, parts: map[string]*copiedPart{},
		gets: make(chan struct{}, parallelCopyGets),
	}
	c.open = sync.OnceValues(func() (_ *os.File, err error) {
		c.shareDisk()
		c.file, err = scratch()
		return c.file, err
	})
	return c
}

// Include says that a segment and its index will be read.
func (c *PackCopy) Include(row model.Segment) {
	c.include(row.ObjectKey, row.Position, row.Size)
	c.include(segment.IndexKey(row.ObjectKey), row.IndexPosition, row.IndexSize)
}

func (c *PackCopy) include(key string, position, size int64) {
	part := c.parts[key]
	if part == nil {
		part = &copiedPart{start: position}
		c.parts[key] = part
	}
	part.start, part.end, part.reads = min(part.start, position), max(part.end, position+size), part.reads+1
}

// shareDisk gives the small parts all the room that they need, and the others equal shares of the rest.
func (c *PackCopy) shareDisk() {
	parts := slices.DeleteFunc(slices.Collect(maps.Values(c.parts)), func(p *copiedPart) bool { return !p.savesGets() })
	slices.SortFunc(parts, func(a, b *copiedPart) int { return cmp.Compare(a.size(), b.size()) })
	var used int64
	for i, part := range parts {
		part.position, part.room = used, min(part.size(), (c.diskBytes-used)/int64(len(parts)-i))
		used += part.room
	}
}

// ReadAt reads from the copy. It goes to the bucket for what cannot be copied, so that only the segments that are
// really lost fail, each with the bucket's own error.
func (c *PackCopy) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	part := c.parts[key]
	if part != nil && part.savesGets() && part.start <= offset && offset+int64(len(into)) <= part.end {
		if copied, err := c.readCopy(ctx, key, part, into, offset); copied || err != nil {
			return err
		}
	}
	return c.bucket.ReadAt(ctx, key, into, offset)
}

func (c *PackCopy) readCopy(
	ctx context.Context, key string, part *copiedPart, into []byte, offset int64,
) (copied bool, _ error) {
	file, err := c.open()
	if err != nil {
		return false, fmt.Errorf("copy packs to local disk: %w", err)
	}
	part.mu.Lock()
	defer part.mu.Unlock()
	if size := int64(len(into)); offset < part.windowStart || offset+size > part.windowEnd {
		whole := part.room == part.size()
		if part.unreadable || !whole && (size > part.room/2 || part.fetched > maxCopies*part.size()) {
			return false, nil
		}
		from := offset
		if whole {
			from = part.start
		}
		err := c.moveWindow(ctx, file, key, part, from)
		if part.unreadable = errors.Is(err, bucket.ErrNotFound) || errors.Is(err, bucket.ErrShort); part.unreadable {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	_, err = file.ReadAt(into, part.position+offset-part.windowStart)
	return true, err
}

func (c *PackCopy) moveWindow(ctx context.Context, file *os.File, key string, part *copiedPart, from int64) error {
	c.gets <- struct{}{}
	defer func() { <-c.gets }()
	end := min(from+part.room, part.end)
	for part.windowStart, part.windowEnd = from, from; part.windowEnd < end; {
		data := bufpool.Get(int(min(copyGetBytes, end-part.windowEnd)))
		if err := c.bucket.ReadAt(ctx, key, data, part.windowEnd); err != nil {
			return err
		}
		if _, err := file.WriteAt(data, part.position+part.windowEnd-from); err != nil {
			return fmt.Errorf("copy packs to local disk: %w", err)
		}
		part.windowEnd, part.fetched = part.windowEnd+int64(len(data)), part.fetched+int64(len(data))
		bufpool.Put(data)
	}
	return nil
}

// Close frees the file, if there is one.
func (c *PackCopy) Close() {
	if c.file != nil {
		_ = c.file.Close()
	}
}
