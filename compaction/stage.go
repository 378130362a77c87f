package compaction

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
	stageGetBytes     = 8 << 20
	parallelStageGets = 4
)

// staged is a copy on local disk of the parts of some objects that are in use.
// It lets a drain read each pack once, however many partitions share it.
type staged struct {
	file   *os.File
	bucket bucket.Bucket
	parts  map[string]*stagedPart
}

// stagedPart is an object's bytes from start to end, which lie at position in the file.
type stagedPart struct {
	start, end, position int64
	// unreadable is set for each of its GETs that found the object missing or short.
	unreadable []bool
}

func (j *Jobs) stage(ctx context.Context, rows []plan.Segment) (*staged, error) {
	file, err := j.config.Scratch()
	if err != nil {
		return nil, fmt.Errorf("copy packs to local disk: %w", err)
	}
	s := &staged{file: file, bucket: j.config.Bucket, parts: map[string]*stagedPart{}}
	for _, row := range rows {
		s.include(row.ObjectKey, row.Position, row.Size)
		s.include(segment.IndexKey(row.ObjectKey), row.IndexPosition, row.IndexSize)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelStageGets)
	var size int64
	for key, part := range s.parts {
		part.position, size = size, size+part.end-part.start
		part.unreadable = make([]bool, (part.end-part.start)/stageGetBytes+1)
		for at := part.start; at < part.end; at += stageGetBytes {
			g.Go(func() error {
				if err := j.pace.yield(ctx); err != nil {
					return err
				}
				return s.fetch(ctx, key, part, at)
			})
		}
	}
	if err := g.Wait(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *staged) include(key string, position, size int64) {
	if part := s.parts[key]; part != nil {
		part.start, part.end = min(part.start, position), max(part.end, position+size)
	} else {
		s.parts[key] = &stagedPart{start: position, end: position + size}
	}
}

func (s *staged) fetch(ctx context.Context, key string, part *stagedPart, at int64) error {
	data := bufpool.Get(int(min(stageGetBytes, part.end-at)))
	defer bufpool.Put(data)
	err := s.bucket.ReadAt(ctx, key, data, at)
	if errors.Is(err, bucket.ErrNotFound) || errors.Is(err, bucket.ErrShort) {
		part.unreadable[(at-part.start)/stageGetBytes] = true
		return nil
	}
	if err == nil {
		_, err = s.file.WriteAt(data, part.position+at-part.start)
	}
	return err
}

// ReadAt goes to the bucket for what could not be copied, so that only the
// segments that are really lost fail, each with the bucket's own error.
func (s *staged) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	part := s.parts[key]
	from := offset - part.start
	for get := from / stageGetBytes; get*stageGetBytes < from+int64(len(into)); get++ {
		if part.unreadable[get] {
			return s.bucket.ReadAt(ctx, key, into, offset)
		}
	}
	_, err := s.file.ReadAt(into, part.position+from)
	return err
}

func (s *staged) close() { _ = s.file.Close() }
