package journal

import (
	"bytes"
	"cmp"
	"io"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
)

// maxPointerAge is how old an object may be when its batches get their offsets. It leaves their commit plenty of time
// before the object could be collected.
const maxPointerAge = model.JournalObjectLifetime / 3

// object is batches of any connections and partitions, which are uploaded together before they have offsets.
type object struct {
	// The receiver's lock protects these while the object is open. After that only its upload changes them.
	number            int64
	batches           []*queued
	senders           []*Sender
	senderOrder       map[*Sender]int
	size              int64
	openedAt, addedAt time.Time
	hasBusySender     bool

	// These say how the upload has ended, and may be read once settled is set. If both key and err are empty, the
	// batches go inline. keyedAt is a time from before the key was registered.
	key     string
	keyedAt time.Time
	err     error
	settled atomic.Bool
	// delivered is set once the batches have gone to their leaders, except those that wait behind another object.
	delivered outcome
	// unreleased counts the batches, and the deliveries to other brokers, that have neither committed nor failed.
	unreleased atomic.Int64
	// inDoubt says that another broker may yet commit a pointer to the object, and will not tell.
	inDoubt atomic.Bool
	// stored is what the object's portions and extents share, which outlast it. layOut makes it.
	stored *hot.Object
}

func newObject(number int64, now time.Time) *object {
	return &object{number: number, senderOrder: map[*Sender]int{}, openedAt: now, delivered: newOutcome()}
}

func (o *object) add(q *queued, now time.Time) {
	if _, seen := o.senderOrder[q.request.Sender]; !seen {
		o.senderOrder[q.request.Sender] = len(o.senders)
		o.senders = append(o.senders, q.request.Sender)
	}
	q.entry.object = o
	o.batches = append(o.batches, q)
	o.size += int64(len(q.entry.Batch))
	o.addedAt = now
	o.unreleased.Add(1)
}

// isSettled reports whether a batch no longer waits for its object. A batch without one never does.
func (o *object) isSettled() bool { return o == nil || o.settled.Load() }

// isFinished reports whether no more pointers to the object will be committed, or it is too old for that to matter.
func (o *object) isFinished(now time.Time) bool {
	// AwaitUploads needs an object until the batches that waited behind it have been delivered too.
	if o.unreleased.Load() > 0 || !o.delivered.isSet() {
		return false
	}
	return !o.inDoubt.Load() || now.Sub(o.keyedAt) > model.JournalObjectLifetime
}

// pointerError returns the reason why a batch of a settled object, or of none, must not be given offsets.
func (o *object) pointerError(now time.Time) error {
	switch {
	case o == nil:
		return nil
	case o.key != "" && now.Sub(o.keyedAt) > maxPointerAge:
		return errOldPointer
	}
	return o.err
}

// wantedBytes returns the size of the batches that may still be stored.
func (o *object) wantedBytes() (size int64) {
	for _, q := range o.batches {
		if q.isWanted() {
			size += int64(len(q.entry.Batch))
		}
	}
	return size
}

// layOut gives each batch its position, and returns the object's bytes without copying them into one buffer. A leader's
// batches lie together, so one GET covers them. So do a partition's, in the order in which they will get their offsets,
// so one pointer covers them.
func (o *object) layOut() bucket.Body {
	slices.SortStableFunc(o.batches, func(a, b *queued) int {
		if x, y := a.request.leader(), b.request.leader(); x != y {
			return bytes.Compare(x[:], y[:])
		}
		if a.partition != b.partition {
			return cmp.Compare(a.partition, b.partition)
		}
		return cmp.Compare(o.senderOrder[a.request.Sender], o.senderOrder[b.request.Sender])
	})
	o.stored = &hot.Object{Size: o.size}
	parts := make(joinedBatches, len(o.batches))
	var body bucket.Body
	var portion *Portion
	for i, q := range o.batches {
		if i == 0 || q.request.leader() != o.batches[i-1].request.leader() {
			portion = &Portion{Object: o.stored, Start: body.Size}
		}
		q.entry.portion, q.entry.position = portion, body.Size
		body.Size += int64(len(q.entry.Batch))
		body.CRC32C = q.entry.Batch.ExtendCRC(body.CRC32C)
		parts[i], portion.End = placedBatch{q.entry.Batch, body.Size}, body.Size
	}
	body.ReaderAt = parts
	return body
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
