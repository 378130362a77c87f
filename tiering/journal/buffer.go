package journal

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
)

// SizeClass says whether a batch came in a small request or a large one.
type SizeClass int

// Each class has its own part of the buffer, so that small requests do not wait for space behind large ones.
const (
	Small SizeClass = iota
	Large
	classCount
)

// ClassOf returns the class of the batches in a request of that size.
func ClassOf(requestBytes int) SizeClass {
	if requestBytes <= 128<<10 {
		return Small
	}
	return Large
}

// batchOverhead is what the buffer is charged for the bookkeeping of one batch.
const batchOverhead = 512

// buffer bounds the memory of one class of batches, from their arrival until they have committed.
type buffer struct {
	space *semaphore.Weighted
	size  int64
}

func newBuffers(totalBytes int64) (buffers [classCount]buffer) {
	smallShare := totalBytes / 8
	for class, size := range [classCount]int64{Small: smallShare, Large: totalBytes - smallShare} {
		buffers[class] = buffer{space: semaphore.NewWeighted(size), size: size}
	}
	return buffers
}

// Entry is a copy of a batch that takes up space in the buffer. Its owner must pass it to Writer.Add, or release it.
type Entry struct {
	Batch record.Batch
	// Clears is set if the batch is a transaction's marker. The commit then records that the marker is no longer owed.
	Clears *model.TransactionPartition

	receivedAt time.Time
	space      *semaphore.Weighted
	reserved   int64
	// object is the one that the batch was put in, or nil. position is where in it the batch begins.
	object   *object
	position int64
}

// reserve waits for space, and copies batch into it. Before it waits it calls wake, to get earlier batches moving.
func (b buffer) reserve(ctx context.Context, batch record.Batch, wake func()) (Entry, error) {
	size := min(int64(len(batch)+batchOverhead), b.size)
	if !b.space.TryAcquire(size) {
		wake()
		if err := b.space.Acquire(ctx, size); err != nil {
			return Entry{}, err
		}
	}
	entry := Entry{Batch: bufpool.Get(len(batch)), receivedAt: time.Now(), space: b.space, reserved: size}
	copy(entry.Batch, batch)
	return entry, nil
}

// objectKey returns the key of the object that has the entry's bytes, or "" if they go inline.
func (e Entry) objectKey() string {
	if e.object == nil {
		return ""
	}
	return e.object.key
}

// Release gives back the entry's memory. Its batch must not be used afterwards.
func (e Entry) Release() {
	bufpool.Put(e.Batch)
	e.space.Release(e.reserved)
	if e.object != nil {
		e.object.unreleased.Add(-1)
	}
}
