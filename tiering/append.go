package tiering

import (
	"context"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/journal"
)

// Receipt is for a batch that has offsets. They may be told to a client only
// after Wait has succeeded.
type Receipt struct {
	BaseOffset   int64
	MaxTimestamp int64
	flush        *journal.Flush
}

// Wait returns nil once the batch is durable. After an error it may or may not
// become so.
func (r Receipt) Wait(ctx context.Context) error {
	if r.flush == nil {
		return nil
	}
	return r.flush.Wait(ctx)
}

// Append gives a validated batch the partition's next offsets, and keeps a copy
// of it. It waits until ctx ends for room. Call Log.Flush after the last batch
// of a request.
//
// checked is the transaction that Postgres, asked after p was found, said that p
// is in, or Unchecked. It lets a batch open that transaction here.
func (p *Partition) Append(ctx context.Context, batch record.Batch, lane journal.SizeClass, checked TransactionSerial) (Receipt, error) {
	entry, err := p.log.reserve(ctx, batch, lane)
	if err != nil {
		return Receipt{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading {
		p.log.journal.Discard(entry)
		return Receipt{}, ErrNotLeader
	}
	original, err := p.producers.Check(batch)
	if original == nil && err == nil {
		if !p.admits(batch, checked) {
			err = ErrNotInTransaction
		} else if err = p.makeRoomForProducer(batch); err == nil {
			p.traffic.Produced(len(batch), batch.Count())
			return p.sequence(entry), nil
		}
	}
	p.log.journal.Discard(entry)
	if err != nil {
		return Receipt{}, err
	}
	receipt := Receipt{BaseOffset: original.BaseOffset, MaxTimestamp: original.MaxTimestamp}
	if original.BaseOffset >= p.end {
		// A duplicate waits for its original. Flushes commit in order.
		receipt.flush = p.lastFlush
	}
	return receipt, nil
}

// sequence is the point of no return: the entry commits or the session ends.
func (p *Partition) sequence(entry journal.Entry) Receipt {
	batch := entry.Batch
	batch.Assign(p.next, p.seat.Epoch)
	p.next = batch.EndOffset()
	p.producers.Sequenced(batch, time.Now().UnixMilli())
	receipt := Receipt{BaseOffset: batch.BaseOffset(), MaxTimestamp: batch.MaxTimestamp()}
	p.lastFlush = p.log.journal.Add(&p.stream, entry)
	receipt.flush = p.lastFlush
	return receipt
}

// Flush starts to commit what has been appended.
func (l *Log) Flush() { l.journal.Kick() }

// reserve waits for checkpoints to catch up, and then for room in the buffer.
func (l *Log) reserve(ctx context.Context, batch record.Batch, lane journal.SizeClass) (journal.Entry, error) {
	for l.backlogged(lane) {
		shrunk := l.checkpoints.shrunk.Next()
		if !l.backlogged(lane) {
			break
		}
		l.Flush()
		l.checkpoints.wake.Notify()
		select {
		case <-shrunk:
		case <-ctx.Done():
			return journal.Entry{}, ErrBacklogged
		}
	}
	entry, err := l.journal.Reserve(ctx, batch, lane)
	if err != nil {
		return journal.Entry{}, ErrBacklogged
	}
	return entry, nil
}
