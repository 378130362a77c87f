package tiering

import (
	"context"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// Receipt says which offsets a batch was given. A client may be told of them only after Wait has succeeded.
type Receipt struct {
	BaseOffset   int64
	MaxTimestamp int64
	// flush is nil for a duplicate of a batch that has already committed.
	flush *journal.Flush
}

// Wait returns nil once the batch is durable. After an error it may or may not become so.
func (r Receipt) Wait(ctx context.Context) error {
	if r.flush == nil {
		return nil
	}
	return r.flush.Wait(ctx)
}

// Append gives a copy of a validated batch the partition's next offsets. A batch that its producer has sent before
// gets the offsets of the original. If the broker is full, Append waits, and returns ErrBacklogged when ctx ends. Call
// Log.Flush after the last batch of a request.
//
// A batch can open a transaction in the partition only if checked names that transaction. The caller gets it from
// Postgres, which it must ask after it has found p. For all other batches, checked is Unchecked.
func (p *Partition) Append(
	ctx context.Context, batch record.Batch, class journal.SizeClass, checked TransactionSerial,
) (Receipt, error) {
	if !p.log.backlog.awaitSpace(ctx, class, p.log.journal) {
		return Receipt{}, ErrBacklogged
	}
	entry, err := p.log.journal.Reserve(ctx, batch, class)
	if err != nil {
		return Receipt{}, ErrBacklogged
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	original, err := p.check(batch, checked)
	if original == nil && err == nil {
		p.traffic.Produced(len(batch), batch.Count())
		return p.assignOffsets(entry), nil
	}
	p.log.journal.Discard(entry)
	if err != nil {
		return Receipt{}, err
	}
	receipt := Receipt{BaseOffset: original.BaseOffset, MaxTimestamp: original.MaxTimestamp}
	if original.BaseOffset >= p.highWatermark {
		// A duplicate must not be acknowledged before its original, which is in the last flush or an earlier one.
		receipt.flush = p.lastFlush
	}
	return receipt, nil
}

// check makes every check that depends on the log, under the partition's lock. The batch may be appended if both
// results are nil.
func (p *Partition) check(batch record.Batch, checked TransactionSerial) (*producers.Original, error) {
	if p.phase != leading {
		return nil, ErrNotLeader
	}
	if original, err := p.producers.Check(batch); original != nil || err != nil {
		return original, err
	}
	if !p.transactionAllows(batch, checked) {
		return nil, ErrNotInTransaction
	}
	return nil, p.log.producerMemory.admit(p.producers, batch.ProducerID())
}

// assignOffsets gives the entry its offsets and adds it to a flush, under the partition's lock. That cannot be undone:
// the entry commits, or the session ends.
func (p *Partition) assignOffsets(entry journal.Entry) Receipt {
	batch := entry.Batch
	batch.Assign(p.logEndOffset, p.Epoch())
	p.logEndOffset = batch.EndOffset()
	p.producers.Appended(batch, time.Now().UnixMilli())
	// Once it is added, the batch belongs to the journal and must not be read.
	receipt := Receipt{BaseOffset: batch.BaseOffset(), MaxTimestamp: batch.MaxTimestamp()}
	p.lastFlush = p.log.journal.Add(&p.stream, entry)
	receipt.flush = p.lastFlush
	return receipt
}

// Flush starts to commit the batches that have been appended. It does not wait for them.
func (l *Log) Flush() { l.journal.Wake() }
