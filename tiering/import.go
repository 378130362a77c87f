package tiering

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// This file puts another cluster's batches in a partition, at the offsets that they have there. import_promotion.go
// keeps producers out meanwhile, and lets them in afterwards. docs/internals/import.md explains both.

// ErrMarkerLost refuses a control batch from which the source's compaction has removed the marker that a transaction
// here is waiting for. Nothing can tell any more whether that transaction's records count.
var ErrMarkerLost = errors.New("the source has compacted away the marker of a transaction that is open in the copy")

// ImportReceipt is the outcome of a call of Import.
type ImportReceipt struct {
	// last is the receipt of the last batch. It can have been stored only behind all the others.
	last journal.Receipt
	err  error
	// refusal is why the log refused the first batch that it did not take. Those behind it only learn that one failed.
	refusal atomic.Pointer[error]
}

// Wait returns nil once all the batches are durable. After an error, some of the first may be.
func (r *ImportReceipt) Wait(ctx context.Context) error {
	err := r.err
	if err == nil {
		err = r.last.Wait(ctx)
	}
	if refusal := r.refusal.Load(); err != nil && refusal != nil {
		return *refusal
	}
	return err
}

// Import stores copies of batches that have passed record.ValidateImported, and are all that their source has from
// offset base up to end. Each is stored only if the log ends where the one before it does, or at base for the first.
// The batches take the same routes as those of Append, and the caller likewise calls Log.Flush.
func (p *Partition) Import(ctx context.Context, batches []byte, base, end int64, from journal.Request) *ImportReceipt {
	r := new(ImportReceipt)
	for batch := range record.Batches(batches) {
		if r.err = p.importBatch(ctx, batch, base, from, r); r.err != nil {
			return r
		}
		base = batch.EndOffset()
	}
	if base < end {
		// A log always ends with a batch, because that is the only way for a client to get to its end.
		r.err = p.importBatch(ctx, record.Empty(end-1), base, from, r)
	}
	return r
}

func (p *Partition) importBatch(
	ctx context.Context, batch record.Batch, after int64, from journal.Request, r *ImportReceipt,
) (err error) {
	r.last, err = p.receive(ctx, batch, from, func(entry journal.Entry) (journal.Placement, error) {
		placement, err := p.sequenceImported(entry, after)
		if err != nil {
			r.refusal.CompareAndSwap(nil, new(err))
		}
		return placement, err
	})
	return err
}

// sequenceImported adds a batch to the log, if that ends at after.
func (p *Partition) sequenceImported(entry journal.Entry, after int64) (journal.Placement, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	batch := entry.Batch
	if err := p.checkImported(batch, after); err != nil {
		return journal.Placement{}, err
	}
	p.traffic.Produced(len(batch), batch.Count())
	return p.addImported(entry), nil
}

func (p *Partition) checkImported(batch record.Batch, after int64) error {
	if p.phase != leading {
		return ErrNotLeader
	}
	if err := p.RefusesImport(); err != nil {
		return err
	}
	if after != p.logEndOffset {
		return fmt.Errorf("%w: it ends at offset %d, and not at %d", model.ErrWrongEnd, p.logEndOffset, after)
	}
	switch counts := producers.AffectsTransaction(batch); {
	case counts && !batch.IsControl():
		return p.log.producerMemory.admit(p.producers, batch.ProducerID())
	case !counts && batch.IsControl():
		if state, _ := p.producers.Latest(batch.ProducerID()); state.TransactionStart >= 0 {
			return fmt.Errorf("%w, at offset %d", ErrMarkerLost, batch.BaseOffset())
		}
	}
	return nil
}

// addImported is assignOffsets for a batch that has its offsets already.
func (p *Partition) addImported(entry journal.Entry) journal.Placement {
	batch := entry.Batch
	entry.Gap, p.logEndOffset = batch.BaseOffset()-p.logEndOffset, batch.EndOffset()
	p.producers.AppendedImported(batch, time.Now().UnixMilli())
	placement := journal.Placement{BaseOffset: batch.BaseOffset(), MaxTimestamp: batch.MaxTimestamp()}
	p.lastFlush = p.log.writer.Add(&p.stream, entry)
	placement.Flush = p.lastFlush
	return placement
}

// RefusesImport returns why the partition takes no imported batches, or nil if it does.
func (p *Partition) RefusesImport() error {
	switch imported := p.topic.Load().Import; {
	case imported.Is(model.Importing):
		return imported.Stopped(p.index)
	case imported.Is(model.Adopting):
		return ErrNotLeader
	}
	return model.ErrNotImporting
}

// LogEndOffset returns the offset after the last batch that has been appended, which may not have committed yet.
func (p *Partition) LogEndOffset() (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading {
		return 0, ErrNotLeader
	}
	return p.logEndOffset, nil
}

// importEnd returns the offset below which the log's batches are imported.
func (p *Partition) importEnd() int64 { return p.topic.Load().Import.End(p.index) }

// noteCommitted tells the table of producers about the next batch that has committed. The marker with which a promotion
// aborts an imported transaction counts as imported too, although it lies above importEnd.
func (c *contents) noteCommitted(batch record.Batch, importEnd, now int64) (model.Abort, bool) {
	if importEnd > 0 && (batch.BaseOffset() < importEnd || c.producers.IsOpenBelow(batch.ProducerID(), importEnd)) {
		return c.producers.CommittedImported(batch, now)
	}
	return c.producers.Committed(batch, now)
}

// followImport acts on a change of an imported topic, or on the end of the partition's load. The caller holds the lock.
func (p *Partition) followImport() {
	if p.phase != leading {
		return
	}
	switch imported := p.topic.Load().Import; {
	case imported.Is(model.Importing):
		// This leaves no trace in the journal, so it must stop before the promotion. Every leader from then on must
		// find the same transactions open, or one could take a new producer's batches for part of an imported one.
		p.producers.ForgetDeleted(p.logStart())
		if stable := p.producers.LastStableOffset(p.highWatermark); stable != p.lastStableOffset {
			p.lastStableOffset = stable
			p.watchers.Notify()
		}
	case p.hasImportedTransactions():
		p.log.promoted.Notify()
	}
}

// EndEpoch returns the leader epoch that the log's next batch will have. In an import that is up to the source. A
// client that was given this partition's own, which is higher, would take the batches that follow for a step back.
func (p *Partition) EndEpoch() int32 {
	if p.topic.Load().Import.Is(model.Importing) {
		return model.UnknownEpoch
	}
	return p.Epoch()
}
