package producers

import (
	"maps"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
)

// An imported batch has a producer id from another cluster, which this cluster may give to a producer of its own. If
// the table remembered it, that producer's batches could be taken for duplicates. So the table holds an imported
// producer only while it has a transaction open, and no snapshot, archive or index ever has any other.
//
// For such a producer, LastOffset is the last offset of its latest batch, and Recent is not used.

// AffectsTransaction reports whether an imported batch begins, continues or ends a transaction. One that compaction has
// emptied does not: its marker may be gone, and it has nothing to hide.
func AffectsTransaction(batch record.Batch) bool {
	if batch.IsControl() {
		return batch.IsMarker()
	}
	return batch.IsTransactional() && batch.Count() > 0
}

func (p Producer) afterImported(batch record.Batch, now int64) Producer {
	p.Epoch, p.LastOffset, p.SeenAt = batch.ProducerEpoch(), batch.EndOffset()-1, now
	if batch.IsControl() {
		p.TransactionStart = noTransaction
	} else if p.TransactionStart == noTransaction {
		p.TransactionStart = batch.BaseOffset()
	}
	return p
}

// AppendedImported is Appended for an imported batch, or for the marker that ends an imported transaction.
func (t *Table) AppendedImported(batch record.Batch, now int64) {
	if AffectsTransaction(batch) {
		p, _ := t.Latest(batch.ProducerID())
		t.pending[p.ID] = p.afterImported(batch, now)
	}
}

// CommittedImported is Committed for the batches that AppendedImported is for.
func (t *Table) CommittedImported(batch record.Batch, now int64) (model.Abort, bool) {
	if !AffectsTransaction(batch) {
		return model.Abort{}, false
	}
	before, wasOpen := t.lastCommitted(batch.ProducerID())
	p := before.afterImported(batch, now)
	if t.pending[p.ID].LastOffset == p.LastOffset {
		delete(t.pending, p.ID)
	}
	if !batch.IsControl() {
		t.open[p.ID] = p
		return model.Abort{}, false
	}
	delete(t.open, p.ID)
	commits, _ := batch.MarkerCommits() // AffectsTransaction has read it.
	abort := model.Abort{ProducerID: p.ID, FirstOffset: before.TransactionStart, MarkerOffset: batch.BaseOffset()}
	return abort, wasOpen && !commits
}

// IsOpenBelow reports whether the producer has a transaction open, as of the high watermark, that began below offset.
func (t *Table) IsOpenBelow(id, offset int64) bool {
	p, open := t.open[id]
	return open && p.TransactionStart < offset
}

// ForgetDeleted drops the imported transactions that have no batch left from logStart on. Their markers may have been
// deleted at the source before they could be copied, and would then never come.
func (t *Table) ForgetDeleted(logStart int64) {
	maps.DeleteFunc(t.open, func(_ int64, p Producer) bool { return p.LastOffset < logStart })
}
