// Package producers is what one partition remembers of its idempotent and
// transactional producers. It is pure: callers bring the lock and the time.
package producers

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/varvelog/varve/internal/record"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/segment"
)

// Refusals of a batch.
var (
	ErrOutOfOrder    = errors.New("out of order sequence number")
	ErrStaleEpoch    = errors.New("the producer's epoch has been superseded")
	ErrInTransaction = errors.New("the producer has an open transaction in this partition")
)

const (
	// Clients keep at most this many batches in flight, so as many may be retried.
	remembered = 5
	// expiryMs is how long a silent producer is remembered, as in Kafka.
	expiryMs = 24 * 60 * 60 * 1000
	// maxProducers is how many a partition keeps past a checkpoint. The longest
	// silent go first.
	maxProducers = 20_000

	noTransaction = -1
)

// stored is one batch that a producer may send again.
type stored struct {
	FirstSequence, LastSequence int32
	BaseOffset, MaxTimestamp    int64
}

// Producer is one producer's state in one partition.
type Producer struct {
	ID    int64
	Epoch int16
	// Count is how many of Recent are in use, newest first.
	Count  uint8
	Recent [remembered]stored
	// LastOffset is the base of its latest batch or marker.
	LastOffset int64
	// SeenAt is by the broker's clock, in Unix milliseconds.
	SeenAt int64
	// TransactionStart is the first offset of its open transaction, or -1.
	TransactionStart int64
}

// after returns the state once batch, which has its offsets, is in the log.
func (p Producer) after(batch record.Batch, now int64) Producer {
	if batch.ProducerEpoch() > p.Epoch {
		p.Epoch, p.Count, p.Recent = batch.ProducerEpoch(), 0, [remembered]stored{}
	}
	p.LastOffset, p.SeenAt = batch.BaseOffset(), now
	if batch.IsControl() {
		p.TransactionStart = noTransaction
		return p
	}
	if batch.IsTransactional() && p.TransactionStart == noTransaction {
		p.TransactionStart = batch.BaseOffset()
	}
	copy(p.Recent[1:], p.Recent[:])
	p.Recent[0] = stored{batch.BaseSequence(), batch.LastSequence(), batch.BaseOffset(), batch.MaxTimestamp()}
	p.Count = min(p.Count+1, remembered)
	return p
}

// Table holds the producers as of the high watermark, and over those the ones
// with batches that have offsets but have not committed.
type Table struct {
	committed, pending map[int64]Producer
	// open holds the first offset of each committed, open transaction.
	open map[int64]int64
	// Producers below forgottenBelow may have written here without leaving state.
	forgottenBelow int64
}

func newTable(forgottenBelow int64) *Table {
	return &Table{committed: map[int64]Producer{}, pending: map[int64]Producer{}, open: map[int64]int64{}, forgottenBelow: forgottenBelow}
}

// Latest returns a producer's state, counting batches that have not committed.
func (t *Table) Latest(id int64) (Producer, bool) {
	if p, ok := t.pending[id]; ok {
		return p, true
	}
	return t.lastCommitted(id)
}

func (t *Table) lastCommitted(id int64) (Producer, bool) {
	if p, ok := t.committed[id]; ok {
		return p, true
	}
	return Producer{ID: id, Epoch: -1, TransactionStart: noTransaction}, false
}

// Original is where a batch that has been sent again was put the first time.
type Original struct{ BaseOffset, MaxTimestamp int64 }

// Check says whether batch may be appended: it may if both results are nil.
func (t *Table) Check(batch record.Batch) (*Original, error) {
	if batch.ProducerID() < 0 {
		return nil, nil
	}
	p, known := t.Latest(batch.ProducerID())
	if batch.ProducerEpoch() < p.Epoch {
		return nil, fmt.Errorf("%w: the batch has epoch %d and the partition has seen %d", ErrStaleEpoch, batch.ProducerEpoch(), p.Epoch)
	}
	expected := int32(0)
	if batch.ProducerEpoch() == p.Epoch && p.Count > 0 {
		for _, s := range p.Recent[:p.Count] {
			if s.FirstSequence == batch.BaseSequence() && s.LastSequence == batch.LastSequence() {
				return &Original{s.BaseOffset, s.MaxTimestamp}, nil
			}
		}
		expected = (p.Recent[0].LastSequence + 1) & math.MaxInt32
	}
	// Were an unknown producer let in at any sequence, its second batch could
	// overtake a refused first one, which would then be lost.
	forgotten := !known && p.ID < t.forgottenBelow
	if batch.BaseSequence() != expected && !forgotten {
		return nil, fmt.Errorf("%w: producer %d sent %d where %d is next", ErrOutOfOrder, p.ID, batch.BaseSequence(), expected)
	}
	if !batch.IsTransactional() && p.TransactionStart != noTransaction {
		return nil, ErrInTransaction
	}
	return nil, nil
}

// Sequenced notes a batch or marker that has been given its offsets.
func (t *Table) Sequenced(batch record.Batch, now int64) {
	if id := batch.ProducerID(); id >= 0 {
		p, _ := t.Latest(id)
		t.pending[id] = p.after(batch, now)
	}
}

// Committed notes the next batch or marker of the log, and returns the
// transaction that it aborts, if any.
func (t *Table) Committed(batch record.Batch, now int64) (metadata.Abort, bool) {
	id := batch.ProducerID()
	if id < 0 {
		return metadata.Abort{}, false
	}
	before, _ := t.lastCommitted(id)
	p := before.after(batch, now)
	t.put(p)
	if t.pending[id].LastOffset == p.LastOffset {
		delete(t.pending, id)
	}
	if !batch.IsControl() || before.TransactionStart == noTransaction {
		return metadata.Abort{}, false
	}
	// Markers are our own and have passed their checksum.
	commits, _ := batch.MarkerCommits()
	return metadata.Abort{ProducerID: id, FirstOffset: before.TransactionStart, MarkerOffset: batch.BaseOffset()}, !commits
}

func (t *Table) put(p Producer) {
	t.committed[p.ID] = p
	if p.TransactionStart == noTransaction {
		delete(t.open, p.ID)
	} else {
		t.open[p.ID] = p.TransactionStart
	}
}

// StableEnd returns the last stable offset, given the high watermark.
func (t *Table) StableEnd(end int64) int64 {
	for _, first := range t.open {
		end = min(end, first)
	}
	return end
}

// Open returns the open transactions as of the high watermark, by producer.
func (t *Table) Open() []segment.OpenTransaction {
	var open []segment.OpenTransaction
	for _, id := range slices.Sorted(maps.Keys(t.open)) {
		open = append(open, segment.OpenTransaction{ProducerID: id, ProducerEpoch: t.committed[id].Epoch, FirstOffset: t.open[id]})
	}
	return open
}

// All returns the producers as of the high watermark, by id.
func (t *Table) All() []Producer {
	return slices.SortedFunc(maps.Values(t.committed), func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
}

// Expire forgets producers that have been silent too long or are too many,
// unless they have a batch in flight or a transaction open.
func (t *Table) Expire(now int64) {
	oldestFirst := slices.SortedFunc(maps.Values(t.committed), func(a, b Producer) int { return cmp.Compare(a.LastOffset, b.LastOffset) })
	for _, p := range oldestFirst {
		_, inFlight := t.pending[p.ID]
		if !inFlight && p.TransactionStart == noTransaction && (now-p.SeenAt > expiryMs || len(t.committed) > maxProducers) {
			delete(t.committed, p.ID)
			t.forgottenBelow = max(t.forgottenBelow, p.ID+min(1, math.MaxInt64-p.ID))
		}
	}
}
