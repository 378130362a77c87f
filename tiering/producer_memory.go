package tiering

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/producers"
)

const (
	// Producers are forgotten early once this part of the budget is used.
	forgetEarlyAt = 3.0 / 4
	// New producers are refused once this part is used. The rest is kept for producers that the partition may have
	// forgotten. Those may start at any sequence, so a later batch could overtake one that was refused.
	refuseNewProducersAt = 7.0 / 8
	forgetPause          = time.Second
)

var errTooManyProducers = fmt.Errorf("%w: its memory for producers is full of those that wrote in the last %v",
	ErrBacklogged, producers.RetryWindow)

// producerMemory is the memory budget that all partitions share for the state of their producers. Near the limit, the
// producers that have been silent longest are forgotten early. At the limit, new producers are told to retry, because
// to forget one that may still resend a batch would store that batch twice.
type producerMemory struct {
	budget int64
	// used is measured by each call of forget, and estimated in between.
	used atomic.Int64
	// refused counts the batches that were refused since the last warning.
	refused atomic.Int64
}

// admit charges the budget for a producer that is new to the table, or returns an error if the budget is spent.
func (m *producerMemory) admit(table *producers.Table, producerID int64) error {
	if producerID < 0 || table.Knows(producerID) {
		return nil
	}
	limit := float64(m.budget)
	if !table.MayHaveForgotten(producerID) {
		limit *= refuseNewProducersAt
	}
	if float64(m.used.Load()) >= limit {
		m.refused.Add(1)
		return errTooManyProducers
	}
	m.used.Add(producers.TypicalBytes)
	return nil
}

// run forgets producers once a second, and warns of refused batches at most once a minute.
func (m *producerMemory) run(ctx context.Context, partitions func() []*Partition, logger *slog.Logger) error {
	var warnedAt time.Time
	for wake.Sleep(ctx, forgetPause) {
		m.forget(partitions(), time.Now().UnixMilli())
		if m.refused.Load() > 0 && time.Since(warnedAt) >= time.Minute {
			logger.Warn("new producers must retry until others fall silent: raise --producer-memory, or add brokers",
				"limit", "producer-memory", "batches_refused", m.refused.Swap(0))
			warnedAt = time.Now()
		}
	}
	return nil
}

// forget drops the producers that have expired. While the rest take too much memory, it shortens the time for which a
// producer may be silent, in small steps and for all partitions alike.
func (m *producerMemory) forget(partitions []*Partition, now int64) {
	used, silence := forgetInEach(partitions, now, func(t *producers.Table) []int64 { return t.Expire(now) })
	for float64(used) > forgetEarlyAt*float64(m.budget) && silence > producers.RetryWindow {
		allowed := max(silence-silence/16, producers.RetryWindow)
		used, silence = forgetInEach(partitions, now, func(t *producers.Table) []int64 {
			return t.Forget(now, allowed, 0)
		})
	}
	m.used.Store(used)
}

// forgetInEach calls forget on each partition's table. It returns the memory and the longest silence of those left.
func forgetInEach(
	partitions []*Partition, now int64, forget func(*producers.Table) []int64,
) (used int64, silence time.Duration) {
	const lastMarkedEntryBytes = 32
	for _, p := range partitions {
		p.mu.Lock()
		if p.phase == leading {
			for _, id := range forget(p.producers) {
				delete(p.lastMarked, id)
			}
			used += p.producers.Bytes() + int64(len(p.lastMarked))*lastMarkedEntryBytes
			silence = max(silence, p.producers.LongestSilence(now))
		}
		p.mu.Unlock()
	}
	return used, silence
}

// producerDecoder turns the producer state that a takeover reads into tables, row by row, and keeps them within the
// budget. The stored state may exceed it, since it may come from several brokers, or from one that had no budget.
type producerDecoder struct {
	tables map[int64]*producers.Table
	errs   map[int64]error
	// current is the table whose rows are arriving.
	current *producers.Table
	// bytesLeft is what remains of the budget. Once it is spent, a partition keeps only fairShare producers.
	bytesLeft int64
	fairShare int
}

func (m *producerMemory) newDecoder(partitions int) *producerDecoder {
	return &producerDecoder{
		tables:    map[int64]*producers.Table{},
		errs:      map[int64]error{},
		bytesLeft: m.budget - m.used.Load(),
		fairShare: int(m.budget / producers.TypicalBytes / int64(partitions)),
	}
}

func (d *producerDecoder) decode(row model.StoredProducers) {
	id := row.Partition
	if row.Archived {
		if d.errs[id] == nil {
			d.errs[id] = d.current.RestoreArchive(row.Data, row.ForgottenBelow)
		}
		return
	}
	// A snapshot begins the rows of the next partition, so the current table is complete.
	if d.current != nil {
		if d.current.Bytes() > d.bytesLeft {
			d.current.Forget(time.Now().UnixMilli(), producers.RetryWindow, d.fairShare)
		}
		d.bytesLeft -= d.current.Bytes()
	}
	d.current, d.errs[id] = producers.Restore(row.Data, row.ForgottenBelow)
	d.tables[id] = d.current
}
