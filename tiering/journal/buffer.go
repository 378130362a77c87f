package journal

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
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

func newBuffer(size int64) buffer { return buffer{space: semaphore.NewWeighted(size), size: size} }

func newBuffers(totalBytes int64) (buffers [classCount]buffer) {
	smallShare := totalBytes / 8
	for class, size := range [classCount]int64{Small: smallShare, Large: totalBytes - smallShare} {
		buffers[class] = newBuffer(size)
	}
	return buffers
}

// Entry is a copy of a batch that takes up space in the buffer. Its owner must pass it to Writer.Add, or release it.
type Entry struct {
	// Batch is only a header if another broker has uploaded it.
	Batch record.Batch
	// Clears is set if the batch is a transaction's marker. The commit then records that the marker is no longer owed.
	Clears *model.TransactionPartition
	// Gap counts the offsets between the partition's last batch and this one, which only an import leaves.
	Gap int64

	receivedAt time.Time
	space      *semaphore.Weighted
	reserved   int64
	// object is the one that this broker has put the batch in, or nil.
	object *object
	// Once any broker has laid the batch out in an object, it lies in portion, at position in the object.
	portion  *Portion
	position int64
	// commitCharge is nil unless another broker has received the batch. See Relayed.CommitCharge.
	commitCharge *atomic.Int64
}

// reserve is acquire, and copies batch into the space.
func (b buffer) reserve(ctx context.Context, batch record.Batch, wake func()) (Entry, error) {
	entry, err := b.acquire(ctx, int64(len(batch)), wake)
	if err == nil {
		entry.Batch, entry.receivedAt = bufpool.Get(len(batch)), time.Now()
		copy(entry.Batch, batch)
	}
	return entry, err
}

// acquire waits for space for a batch. Before it waits it calls wake, to get earlier batches moving.
func (b buffer) acquire(ctx context.Context, batchBytes int64, wake func()) (Entry, error) {
	size := min(batchBytes+batchOverhead, b.size)
	if !b.space.TryAcquire(size) {
		wake()
		if err := b.space.Acquire(ctx, size); err != nil {
			return Entry{}, err
		}
	}
	return Entry{space: b.space, reserved: size}, nil
}

// objectKey returns the key of the object that has the entry's bytes, or "" if they go inline.
func (e Entry) objectKey() string {
	if object := e.storedIn(); object != nil {
		return object.Key
	}
	return ""
}

// storedIn returns the object that has the entry's bytes, or nil if they go inline.
func (e Entry) storedIn() *hot.Object {
	if e.portion == nil || e.portion.Object.Key == "" {
		return nil
	}
	return e.portion.Object
}

// elsewhere returns the portion that has the entry's bytes if the entry does not have them itself, or else nil.
func (e Entry) elsewhere() *Portion {
	if e.object != nil {
		return nil
	}
	return e.portion
}

// Release gives back the entry's memory. Its batch must not be used afterwards.
func (e Entry) Release() {
	bufpool.Put(e.Batch)
	e.space.Release(e.reserved)
	if e.object != nil {
		e.object.unreleased.Add(-1)
	}
}
