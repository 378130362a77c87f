package tiering

import (
	"context"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// Append stores a copy of a validated batch. The batch gets the partition's next offsets once the journal has uploaded
// it, or at once if it goes inline. So the log's reason to refuse it may come from Append or from the receipt. A batch
// that its producer has sent before gets the offsets of the original. If the broker is full, Append waits, and returns
// ErrBacklogged when ctx ends. Call Log.Flush after the last batch of a request.
//
// A batch can open a transaction in the partition only if checked names that transaction. The caller gets it from
// Postgres, which it must ask after it has found p. For all other batches, checked is Unchecked.
func (p *Partition) Append(
	ctx context.Context, batch record.Batch, from journal.Request, checked TransactionSerial,
) (journal.Receipt, error) {
	return p.receive(ctx, batch, from, func(entry journal.Entry) (journal.Placement, error) {
		return p.sequence(entry, checked)
	})
}

// receive waits for space, and gives the journal a copy of the batch.
func (p *Partition) receive(
	ctx context.Context, batch record.Batch, from journal.Request, sequence journal.Sequencer,
) (journal.Receipt, error) {
	if !p.log.backlog.awaitSpace(ctx, from.Class, p.log.Flush) {
		return journal.Receipt{}, ErrBacklogged
	}
	entry, err := p.log.receiver.Reserve(ctx, batch, from.BufferClass())
	if err != nil {
		return journal.Receipt{}, ErrBacklogged
	}
	if p.refusesBatches.Load() && from.Remote == nil {
		entry.Release()
		return journal.Receipt{}, ErrNotLeader
	}
	return p.log.receiver.Receive(entry, p.ID(), from, sequence)
}

// AppendElsewhere is Append for the partition with that id, which another broker leads. The journal gives the batch to
// from.Remote once it has uploaded it, or at once if it goes inline.
func (l *Log) AppendElsewhere(
	ctx context.Context, partition int64, batch record.Batch, from journal.Request,
) (journal.Receipt, error) {
	entry, err := l.receiver.Reserve(ctx, batch, from.BufferClass())
	if err != nil {
		return journal.Receipt{}, ErrBacklogged
	}
	return l.receiver.Receive(entry, partition, from, nil)
}

// AppendRelayed is the leader's half of another broker's AppendElsewhere. It gives the batch its offsets at once, or
// refuses it. It waits only if the broker is full, until ctx ends.
func (p *Partition) AppendRelayed(
	ctx context.Context, batch journal.Relayed, checked TransactionSerial,
) (journal.Placement, error) {
	if !p.log.backlog.awaitSpace(ctx, batch.Class, p.log.Flush) {
		return journal.Placement{}, ErrBacklogged
	}
	return p.log.receiver.Accept(ctx, batch, func(entry journal.Entry) (journal.Placement, error) {
		return p.sequence(entry, checked)
	})
}

// HasStopped reports whether the partition has given way to another leader, or to a reloaded copy of itself.
func (p *Partition) HasStopped() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == stopped
}

// sequence checks a batch against the log, and gives it its offsets.
func (p *Partition) sequence(entry journal.Entry, checked TransactionSerial) (journal.Placement, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	original, err := p.check(entry.Batch, checked)
	if original == nil && err == nil {
		p.traffic.Produced(int(entry.Batch.Size()), entry.Batch.Count())
		return p.assignOffsets(entry), nil
	}
	if err != nil {
		return journal.Placement{}, err
	}
	entry.Release()
	placement := journal.Placement{BaseOffset: original.BaseOffset, MaxTimestamp: original.MaxTimestamp}
	if original.BaseOffset >= p.highWatermark {
		// A duplicate must not be acknowledged before its original, which is in the last flush or an earlier one.
		placement.Flush = p.lastFlush
	}
	return placement, nil
}

// check makes every check that depends on the log, under the partition's lock. The batch may be appended if both
// results are nil.
func (p *Partition) check(batch record.Batch, checked TransactionSerial) (*producers.Original, error) {
	if p.phase != leading {
		return nil, ErrNotLeader
	}
	if err := p.refusesProducers(); err != nil {
		return nil, err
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
func (p *Partition) assignOffsets(entry journal.Entry) journal.Placement {
	batch := entry.Batch
	batch.Assign(p.logEndOffset, p.Epoch())
	p.logEndOffset = batch.EndOffset()
	p.producers.Appended(batch, time.Now().UnixMilli())
	// Once it is added, the batch belongs to the journal and must not be read.
	placement := journal.Placement{BaseOffset: batch.BaseOffset(), MaxTimestamp: batch.MaxTimestamp()}
	p.lastFlush = p.log.writer.Add(&p.stream, entry)
	placement.Flush = p.lastFlush
	return placement
}

// Flush starts to store the batches that have been appended. It does not wait for them.
func (l *Log) Flush() { l.receiver.Wake() }
