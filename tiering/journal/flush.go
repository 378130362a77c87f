package journal

import (
	"context"
	"io"
	"sort"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
)

// Run is one partition's part of a committed flush.
type Run struct {
	// Batches may be used only during the call that receives them. Extents are pinned, and the receiver unpins them.
	Batches []record.Batch
	Extents []hot.Extent
	// JournalID is the id of the flush's row, or a lower one if the reply to the commit was lost.
	JournalID int64
}

// Stream is what the writer knows of one partition. The partition makes it, and passes it to each Add.
type Stream struct {
	Partition int64
	// Committed is called with the partition's runs in the order of their offsets, before their flush is done.
	Committed func(Run)

	// The writer's lock protects the rest. bulkFlushes counts the uncommitted bulk flushes that the partition is in.
	bulkFlushes int
	recentBytes int64
	recentSince time.Time
}

// Flush is the batches, of any partitions, that commit together.
type Flush struct {
	// runs[i] has the batches of streams[i], and position gives i for a stream.
	streams  []*Stream
	runs     [][]record.Batch
	position map[*Stream]int
	clears   []model.TransactionPartition
	size     int64
	reserved [classCount]int64

	openedAt, addedAt time.Time
	// A bulk flush may commit once it is ready. If it was uploaded, it has its extents and its objectKey by then.
	extents   [][]hot.Extent
	objectKey string
	ready     bool

	done chan struct{}
	err  error
}

func newFlush(now time.Time) *Flush {
	return &Flush{position: map[*Stream]int{}, openedAt: now, done: make(chan struct{})}
}

// Wait returns nil once the flush has committed and readers can see it. After an error it may or may not commit.
func (f *Flush) Wait(ctx context.Context) error {
	select {
	case <-f.done:
		return f.err
	case <-ctx.Done():
	}
	// If both have happened, the outcome counts.
	select {
	case <-f.done:
		return f.err
	default:
		return ctx.Err()
	}
}

// add adds the entry, and reports whether it is the stream's first in this flush.
func (f *Flush) add(s *Stream, e Entry, now time.Time) bool {
	i, seen := f.position[s]
	if !seen {
		i = len(f.streams)
		f.position[s] = i
		f.streams = append(f.streams, s)
		f.runs = append(f.runs, nil)
	}
	f.runs[i] = append(f.runs[i], e.Batch)
	f.size += int64(len(e.Batch))
	f.reserved[e.class] += e.reserved
	if e.Clears != nil {
		f.clears = append(f.clears, *e.Clears)
	}
	f.addedAt = now
	return !seen
}

// row returns the journal row of the flush. The caller must return its Data to the buffer pool.
func (f *Flush) row() model.Flush {
	row := model.Flush{Ranges: make([]model.Range, len(f.runs)), ObjectKey: f.objectKey, Clears: f.clears}
	if f.objectKey == "" {
		row.Data = bufpool.Get(int(f.size))[:0]
	}
	for i, run := range f.runs {
		r := model.Range{Partition: f.streams[i].Partition, Base: run[0].BaseOffset(), End: run[len(run)-1].EndOffset()}
		for _, batch := range run {
			r.Size += int32(len(batch))
			if row.Data != nil {
				row.Data = append(row.Data, batch...)
			}
		}
		row.Ranges[i] = r
	}
	return row
}

// finish wakes those who wait. It lets go of the batches, because an idle partition keeps its last flush for ever.
func (f *Flush) finish(err error) {
	f.err = err
	close(f.done)
	for _, run := range f.runs {
		for _, batch := range run {
			bufpool.Put(batch)
		}
	}
	f.streams, f.runs, f.position, f.extents = nil, nil, nil, nil
}

// body returns the flush's bytes for an upload, without copying them into one buffer.
func (f *Flush) body() bucket.Body {
	var parts joinedBatches
	var size int64
	var checksum uint32
	for _, run := range f.runs {
		for _, batch := range run {
			size += int64(len(batch))
			parts = append(parts, placedBatch{batch, size})
			checksum = batch.ExtendCRC(checksum)
		}
	}
	return bucket.Body{ReaderAt: parts, Size: size, CRC32C: checksum}
}

type placedBatch struct {
	data []byte
	end  int64
}

// joinedBatches reads batches as if they were laid end to end.
type joinedBatches []placedBatch

func (j joinedBatches) ReadAt(into []byte, position int64) (int, error) {
	n := 0
	for _, part := range j[sort.Search(len(j), func(i int) bool { return j[i].end > position }):] {
		unread := part.end - position - int64(n)
		if n += copy(into[n:], part.data[int64(len(part.data))-unread:]); n == len(into) {
			return n, nil
		}
	}
	return n, io.EOF
}
