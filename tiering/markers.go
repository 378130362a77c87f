package tiering

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// ErrNotInTransaction refuses a transactional batch whose transaction is not
// open in the partition, or has ended since it was checked.
var ErrNotInTransaction = errors.New("the partition is in no open transaction of this producer")

// TransactionSerial numbers one transactional id's transactions, from 1.
type TransactionSerial = int64

// Unchecked is the serial of a batch for which Postgres has not been asked.
const Unchecked TransactionSerial = 0

// ID returns the partition's id in Postgres.
func (p *Partition) ID() int64 { return p.seat.ID }

// InTransaction reports whether the producer has records and no marker here, so
// that its next batch needs no check in Postgres.
func (p *Partition) InTransaction(producer model.Producer) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == leading && p.inTransaction(producer)
}

func (c *contents) inTransaction(producer model.Producer) bool {
	state, _ := c.producers.Latest(producer.ID)
	return state.Epoch == producer.Epoch && state.TransactionStart >= 0
}

// admits is the recheck under the append lock: a marker voids the checks that
// were in flight for its transaction.
func (c *contents) admits(batch record.Batch, checked TransactionSerial) bool {
	switch {
	case !batch.IsTransactional():
		return true
	case checked == Unchecked:
		return c.inTransaction(model.Producer{ID: batch.ProducerID(), Epoch: batch.ProducerEpoch()})
	default:
		return checked > c.marked[batch.ProducerID()]
	}
}

// WriteMarkers appends the markers that a poll found owing. polledAt is from
// before the poll began. It does not wait for them: the commit that stores a
// marker also clears the debt, and until then polls find it again.
func (l *Log) WriteMarkers(ctx context.Context, owed []model.OwedMarker, polledAt time.Time) error {
	defer l.Flush()
	for _, marker := range owed {
		p := l.find(marker.Partition)
		if p == nil {
			continue
		}
		// A marker does not wait for the backlog: readers are waiting for it.
		batch := record.Marker(marker.ProducerID, marker.ProducerEpoch, marker.Commits, time.Now().UnixMilli())
		entry, err := l.journal.Reserve(ctx, batch, journal.Small)
		if err != nil {
			return err
		}
		entry.Clears = &marker.TransactionPartition
		if !p.mark(entry, polledAt) {
			l.journal.Discard(entry)
		}
	}
	return nil
}

// mark skips a marker from a stale poll, which would end the producer's next
// transaction. A poll from before the load may predate another leader's marker.
func (p *Partition) mark(entry journal.Entry, polledAt time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading || !polledAt.After(p.loadedAt) || entry.Clears.Serial <= p.marked[entry.Clears.ProducerID] {
		return false
	}
	if p.marked == nil {
		p.marked = map[int64]TransactionSerial{}
	}
	p.marked[entry.Clears.ProducerID] = entry.Clears.Serial
	p.sequence(entry)
	return true
}

// Producers returns the state of the partition's producers at the high watermark.
func (p *Partition) Producers() ([]producers.Producer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading {
		return nil, ErrNotLeader
	}
	return p.producers.All(), nil
}
