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

// ErrNotInTransaction refuses a batch whose transaction is not open in the partition, or has ended since its check.
var ErrNotInTransaction = errors.New("the partition is in no open transaction of this producer")

// TransactionSerial numbers the transactions of one transactional id, from 1.
type TransactionSerial = int64

// Unchecked is the transaction serial of a batch about which Postgres has not been asked.
const Unchecked TransactionSerial = 0

// InTransaction reports whether the producer has a transaction open here, so that Postgres need not be asked.
func (p *Partition) InTransaction(producer model.Producer) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == leading && p.inTransaction(producer)
}

func (c *contents) inTransaction(producer model.Producer) bool {
	state, _ := c.producers.Latest(producer.ID)
	return state.Epoch == producer.Epoch && state.TransactionStart >= 0
}

// transactionAllows repeats, under the partition's lock, the check that the batch's transaction is open. A timeout may
// have aborted it since the caller checked, and the batch must not land after the marker.
func (c *contents) transactionAllows(batch record.Batch, checked TransactionSerial) bool {
	switch {
	case !batch.IsTransactional():
		return true
	case checked == Unchecked:
		return c.inTransaction(model.Producer{ID: batch.ProducerID(), Epoch: batch.ProducerEpoch()})
	default:
		return checked > c.lastMarked[batch.ProducerID()]
	}
}

// WriteMarkers appends the commit and abort markers that a poll of Postgres, or a coordinator's decision, found to be
// owed. polledAt is a time from before that statement began. It does not wait for the markers to commit. Their commit
// also records that they are no longer owed, so later polls find them again until it has happened.
func (l *Log) WriteMarkers(ctx context.Context, owed []model.OwedMarker, polledAt time.Time) error {
	var waived []model.TransactionPartition
	for _, marker := range owed {
		p := l.find(marker.Partition)
		if p == nil {
			continue
		}
		if p.topic.Load().Import.Is(model.Importing) {
			// A marker would take an offset that is the source's.
			waived = append(waived, marker.TransactionPartition)
			continue
		}
		// A marker does not wait for space in the backlog, because consumers are waiting for it.
		batch := record.Marker(marker.ProducerID, marker.ProducerEpoch, marker.Commits, time.Now().UnixMilli())
		entry, err := l.receiver.Reserve(ctx, batch, journal.Small)
		if err != nil {
			l.Flush()
			return err
		}
		entry.Clears = &marker.TransactionPartition
		if !p.appendMarker(entry, polledAt) {
			entry.Release()
		}
	}
	l.Flush()
	return l.journal.WaiveMarkers(ctx, waived)
}

// appendMarker reports whether it has appended the marker. A marker that was written twice would end the producer's
// next transaction. So it skips one that this leader has written, and any from a poll that began before the partition
// was loaded, since the last leader may have written that.
func (p *Partition) appendMarker(entry journal.Entry, polledAt time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	ended := entry.Clears
	if p.phase != leading || !polledAt.After(p.loadedAt) || ended.Serial <= p.lastMarked[ended.ProducerID] ||
		p.refusesProducers() != nil {
		return false
	}
	if p.lastMarked == nil {
		p.lastMarked = map[int64]TransactionSerial{}
	}
	p.lastMarked[ended.ProducerID] = ended.Serial
	p.assignOffsets(entry)
	return true
}

// Producers returns the state of the partition's producers as of the high watermark.
func (p *Partition) Producers() ([]producers.Producer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading {
		return nil, ErrNotLeader
	}
	return p.producers.All(), nil
}
