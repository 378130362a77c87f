package merge

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	copyGetBytes     = 8 << 20
	parallelCopyGets = 4
)

// packCopy is a segment.Source that holds, on local disk, the parts of some packs that are still in use. It lets a
// repack read each pack once, however many partitions share it.
type packCopy struct {
	file   *os.File
	bucket bucket.Bucket
	parts  map[string]*copiedPart
}

// copiedPart is an object's bytes from start to end, which lie at position in the file.
type copiedPart struct {
	start, end, position int64
	// unreadable is set for each of its GETs that found the object missing or short.
	unreadable []bool
}

func (j *Job) copyPacks(ctx context.Context, rows []plan.Segment) (*packCopy, error) {
	file, err := j.Scratch()
	if err != nil {
		return nil, fmt.Errorf("copy packs to local disk: %w", err)
	}
	c := &packCopy{file: file, bucket: j.Bucket, parts: map[string]*copiedPart{}}
	for _, row := range rows {
		c.include(row.ObjectKey, row.Position, row.Size)
		c.include(segment.IndexKey(row.ObjectKey), row.IndexPosition, row.IndexSize)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelCopyGets)
	var size int64
	for key, part := range c.parts {
		part.position, size = size, size+part.end-part.start
		part.unreadable = make([]bool, (part.end-part.start)/copyGetBytes+1)
		for at := part.start; at < part.end; at += copyGetBytes {
			g.Go(func() error {
				if err := j.Throttle.Wait(ctx); err != nil {
					return err
				}
				return c.fetch(ctx, key, part, at)
			})
		}
	}
	if err := g.Wait(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// include widens the part of an object that is copied, so that it covers these bytes.
func (c *packCopy) include(key string, position, size int64) {
	if part := c.parts[key]; part != nil {
		part.start, part.end = min(part.start, position), max(part.end, position+size)
	} else {
		c.parts[key] = &copiedPart{start: position, end: position + size}
	}
}

func (c *packCopy) fetch(ctx context.Context, key string, part *copiedPart, at int64) error {
	data := bufpool.Get(int(min(copyGetBytes, part.end-at)))
	defer bufpool.Put(data)
	err := c.bucket.ReadAt(ctx, key, data, at)
	if errors.Is(err, bucket.ErrNotFound) || errors.Is(err, bucket.ErrShort) {
		part.unreadable[(at-part.start)/copyGetBytes] = true
		return nil
	}
	if err == nil {
		_, err = c.file.WriteAt(data, part.position+at-part.start)
	}
	return err
}

// ReadAt reads from the copy. It goes to the bucket for what could not be copied, so that only the segments that are
// really lost fail, each with the bucket's own error.
func (c *packCopy) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	part := c.parts[key]
	from := offset - part.start
	for get := from / copyGetBytes; get*copyGetBytes < from+int64(len(into)); get++ {
		if part.unreadable[get] {
			return c.bucket.ReadAt(ctx, key, into, offset)
		}
	}
	_, err := c.file.ReadAt(into, part.position+from)
	return err
}

func (c *packCopy) close() { _ = c.file.Close() }
