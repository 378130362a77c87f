// Package producers is what one partition remembers of its idempotent and transactional producers, so that it can
// recognize a batch that is sent again, refuse one that is out of order, and know which transactions are open. It is
// pure: callers bring the lock and the time, in Unix milliseconds. Start at Table, in table.go.
//
// A checkpoint stores the table in two forms. The snapshot (snapshot.go) is written whole each time. When there are
// many producers, most are in the archive (archive.go), to which a checkpoint adds only those that have changed.
package producers

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// Check refuses a batch with one of these.
var (
	ErrOutOfOrder    = errors.New("out of order sequence number")
	ErrStaleEpoch    = errors.New("the producer's epoch has been superseded")
	ErrInTransaction = errors.New("the producer has an open transaction in this partition")
)

const (
	// Clients keep at most this many batches in flight, so only that many can be sent again.
	maxRecent = 5

	noTransaction = -1
)

// recentBatch is a batch that its producer may send again.
type recentBatch struct {
	FirstSequence, LastSequence int32
	BaseOffset, MaxTimestamp    int64
}

// Producer is one producer's state in one partition.
type Producer struct {
	ID    int64
	Epoch int16
	// Count is how many of Recent are in use, newest first.
	Count  uint8
	Recent [maxRecent]recentBatch
	// LastOffset is the base offset of its latest batch or marker.
	LastOffset int64
	// SeenAt is when it last wrote, by the broker's clock, in Unix milliseconds.
	SeenAt int64
	// TransactionStart is the first offset of its open transaction, or -1.
	TransactionStart int64
}

// after returns the state once batch, which has its offsets, is in the log.
func (p Producer) after(batch record.Batch, now int64) Producer {
	if batch.ProducerEpoch() > p.Epoch {
		p.Epoch, p.Count, p.Recent = batch.ProducerEpoch(), 0, [maxRecent]recentBatch{}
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
	p.Recent[0] = recentBatch{batch.BaseSequence(), batch.LastSequence(), batch.BaseOffset(), batch.MaxTimestamp()}
	p.Count = min(p.Count+1, maxRecent)
	return p
}

// Table is one partition's producers. It has their state as of the high watermark, which checkpoints store, and apart
// from that their state after the batches that have not committed yet, against which new batches are checked.
type Table struct {
	// As of the high watermark, a producer is in one of these three. open has those with an open transaction.
	// unarchived has those that have written since the archive last took them. Both lists are in the order of their
	// producers' last writes, and all of archived comes before unarchived.
	open                 map[int64]Producer
	archived, unarchived list
	archive              archiveState

	// pending has the latest state of the producers with batches that have offsets and have not committed.
	pending map[int64]Producer
	// A producer whose id is below forgottenBelow may have written here and been forgotten.
	forgottenBelow int64
}

func newTable(forgottenBelow int64) *Table {
	return &Table{open: map[int64]Producer{}, pending: map[int64]Producer{}, forgottenBelow: forgottenBelow}
}

// FromOpen returns a table of only the producers of open transactions, for a restore that ends the log at end. An index
// records no others, and does not say how far their batches reach.
func FromOpen(open []segment.OpenTransaction, end, now int64) *Table {
	t := newTable(0)
	for _, o := range open {
		t.put(Producer{
			ID: o.ProducerID, Epoch: o.ProducerEpoch, LastOffset: end - 1, SeenAt: now, TransactionStart: o.FirstOffset,
		})
	}
	return t
}

// Knows reports whether the table has any state of the producer.
func (t *Table) Knows(id int64) bool {
	_, pending := t.pending[id]
	_, open := t.open[id]
	return pending || open || t.unarchived.get(id) != nil || t.archived.get(id) != nil
}

// Latest returns a producer's state, counting batches that have not committed.
func (t *Table) Latest(id int64) (Producer, bool) {
	if p, ok := t.pending[id]; ok {
		return p, true
	}
	return t.lastCommitted(id)
}

func (t *Table) lastCommitted(id int64) (Producer, bool) {
	if p, ok := t.open[id]; ok {
		return p, true
	}
	if e := t.unarchived.get(id); e != nil {
		return e.producer(), true
	}
	if e := t.archived.get(id); e != nil {
		return e.producer(), true
	}
	return Producer{ID: id, Epoch: -1, TransactionStart: noTransaction}, false
}

// Original is where a batch that has been sent again was put the first time.
type Original struct{ BaseOffset, MaxTimestamp int64 }

// Check returns two nils if batch may be appended. If the batch is a duplicate, it returns the original.
func (t *Table) Check(batch record.Batch) (*Original, error) {
	if batch.ProducerID() < 0 {
		return nil, nil
	}
	p, known := t.Latest(batch.ProducerID())
	if batch.ProducerEpoch() < p.Epoch {
		return nil, fmt.Errorf("%w: the batch has epoch %d and the partition has seen %d",
			ErrStaleEpoch, batch.ProducerEpoch(), p.Epoch)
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
	// An unknown producer must start at sequence 0, unless it may have been forgotten. Otherwise its second batch could
	// overtake a refused first one, which would then be lost.
	forgotten := !known && t.MayHaveForgotten(p.ID)
	if batch.BaseSequence() != expected && !forgotten {
		return nil, fmt.Errorf("%w: producer %d sent %d where %d is next",
			ErrOutOfOrder, p.ID, batch.BaseSequence(), expected)
	}
	if !batch.IsTransactional() && p.TransactionStart != noTransaction {
		return nil, ErrInTransaction
	}
	return nil, nil
}

// Appended notes a batch or marker that has been given its offsets.
func (t *Table) Appended(batch record.Batch, now int64) {
	if id := batch.ProducerID(); id >= 0 {
		p, _ := t.Latest(id)
		t.pending[id] = p.after(batch, now)
	}
}

// Committed notes the next batch or marker that has committed. If that aborts a transaction, it returns the abort.
func (t *Table) Committed(batch record.Batch, now int64) (model.Abort, bool) {
	id := batch.ProducerID()
	if id < 0 {
		return model.Abort{}, false
	}
	before, _ := t.lastCommitted(id)
	p := before.after(batch, now)
	t.put(p)
	if t.pending[id].LastOffset == p.LastOffset {
		delete(t.pending, id)
	}
	if !batch.IsControl() || before.TransactionStart == noTransaction {
		return model.Abort{}, false
	}
	// This cannot fail, since only brokers write markers, and this one has passed its checksum.
	commits, _ := batch.MarkerCommits()
	abort := model.Abort{ProducerID: id, FirstOffset: before.TransactionStart, MarkerOffset: batch.BaseOffset()}
	return abort, !commits
}

func (t *Table) put(p Producer) {
	t.archived.remove(p.ID)
	if p.TransactionStart != noTransaction {
		t.unarchived.remove(p.ID)
		t.open[p.ID] = p
		return
	}
	delete(t.open, p.ID)
	var scratch [1 + math.MaxUint8]byte
	t.unarchived.put(appendEntry(scratch[:0], p))
}

// LastStableOffset returns where the oldest open transaction begins, or else the high watermark.
func (t *Table) LastStableOffset(highWatermark int64) int64 {
	stable := highWatermark
	for _, p := range t.open {
		stable = min(stable, p.TransactionStart)
	}
	return stable
}

// Open returns the open transactions as of the high watermark, sorted by producer id.
func (t *Table) Open() []segment.OpenTransaction {
	var open []segment.OpenTransaction
	for _, id := range slices.Sorted(maps.Keys(t.open)) {
		p := t.open[id]
		open = append(open, segment.OpenTransaction{
			ProducerID: id, ProducerEpoch: p.Epoch, FirstOffset: p.TransactionStart,
		})
	}
	return open
}

// All returns the producers as of the high watermark, sorted by id.
func (t *Table) All() []Producer {
	all := make([]Producer, 0, len(t.open)+t.archived.len()+t.unarchived.len())
	all = slices.AppendSeq(all, maps.Values(t.open))
	return sortByID(appendProducers(appendProducers(all, &t.archived), &t.unarchived))
}

func appendProducers(producers []Producer, l *list) []Producer {
	for _, e := range l.all() {
		producers = append(producers, e.producer())
	}
	return producers
}

func sortByID(producers []Producer) []Producer {
	slices.SortFunc(producers, func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
	return producers
}
