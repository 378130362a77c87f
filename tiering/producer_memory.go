package tiering

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/producers"
)

// All partitions share one budget for what they remember of their producers.
// Near it, the longest silent producers are forgotten early. At it, producers
// that are new to a partition must wait, since to forget one that may still retry
// would store its batch twice.
const (
	// DefaultProducerBytes is the budget unless Settings.ProducerBytes gives another.
	DefaultProducerBytes = 128 << 20
	// Producers are forgotten early from this part of the budget on.
	forgetEarlyAt = 3.0 / 4
	// New producers wait from this part of the budget on. The rest is kept for producers
	// that the partition may have forgotten, which are less safe to refuse: they may
	// start at any sequence, so a later batch could overtake the refused one.
	newProducersWaitAt = 7.0 / 8
	forgetPause        = time.Second
)

var errTooManyProducers = fmt.Errorf("%w: its memory for producers is full of those that wrote in the last %v",
	ErrBacklogged, producers.RetryWindow)

type producerMemory struct {
	// used is measured at each pass of forgetProducers, and estimated in between.
	used atomic.Int64
	// refused counts the batches that found no room since the last warning.
	refused atomic.Int64
}

func (l *Log) producerBudget() int64 { return cmp.Or(l.config.ProducerBytes, DefaultProducerBytes) }

// makeRoomForProducer refuses a batch whose producer the partition would have to
// remember, if the budget is spent.
func (p *Partition) makeRoomForProducer(batch record.Batch) error {
	if batch.ProducerID() < 0 || p.producers.Knows(batch.ProducerID()) {
		return nil
	}
	memory, limit := &p.log.producerMemory, float64(p.log.producerBudget())
	if !p.producers.MayHaveForgotten(batch.ProducerID()) {
		limit *= newProducersWaitAt
	}
	if float64(memory.used.Load()) >= limit {
		memory.refused.Add(1)
		return errTooManyProducers
	}
	memory.used.Add(producers.TypicalBytes)
	return nil
}

func (l *Log) forgetLoop(ctx context.Context) error {
	var warnedAt time.Time
	for wake.Sleep(ctx, forgetPause) {
		l.forgetProducers(time.Now())
		if l.producerMemory.refused.Load() > 0 && time.Since(warnedAt) >= time.Minute {
			l.config.Logger.Warn(
				"new producers must retry until others fall silent: raise --producer-memory, or add brokers",
				"limit", "producer-memory", "batches_refused", l.producerMemory.refused.Swap(0))
			warnedAt = time.Now()
		}
	}
	return nil
}

// forgetProducers expires producers, those of idle partitions too. While the rest
// take too much memory, it lowers the silence that it allows, for all partitions alike.
func (l *Log) forgetProducers(now time.Time) {
	at, partitions := now.UnixMilli(), l.all()
	used, silence := forgetInEach(partitions, at, func(t *producers.Table) []int64 { return t.Expire(at) })
	for float64(used) > forgetEarlyAt*float64(l.producerBudget()) && silence > producers.RetryWindow {
		allowed := max(silence-silence/16, producers.RetryWindow)
		used, silence = forgetInEach(partitions, at, func(t *producers.Table) []int64 {
			return t.Forget(at, allowed, 0)
		})
	}
	l.producerMemory.used.Store(used)
}

// forgetInEach returns the memory and the longest silence of the producers that are left.
func forgetInEach(
	partitions []*Partition, now int64, forget func(*producers.Table) []int64,
) (used int64, silence time.Duration) {
	// markBytes is about what a map takes for one producer's last marker.
	const markBytes = 32
	for _, p := range partitions {
		p.mu.Lock()
		if p.phase == leading {
			for _, id := range forget(p.producers) {
				delete(p.marked, id)
			}
			used += p.producers.Bytes() + int64(len(p.marked))*markBytes
			silence = max(silence, p.producers.LongestSilence(now))
		}
		p.mu.Unlock()
	}
	return used, silence
}

// producerLoader decodes the stored producers of the partitions of one load, row by row.
type producerLoader struct {
	tables map[int64]*producers.Table
	errs   map[int64]error
	last   *producers.Table
	// room is the memory that is left in the budget.
	room int64
	// share is how many producers a partition keeps once there is no room. The
	// stored state may be that of several brokers, or of one that had no budget.
	share int
}

func (l *Log) newProducerLoader(partitions int) *producerLoader {
	return &producerLoader{
		tables: map[int64]*producers.Table{}, errs: map[int64]error{},
		room:  l.producerBudget() - l.producerMemory.used.Load(),
		share: int(l.producerBudget() / producers.TypicalBytes / int64(partitions)),
	}
}

func (r *producerLoader) restore(row model.StoredProducers) {
	id := row.Partition
	switch {
	case !row.Archived:
		r.fitLast()
		r.tables[id], r.errs[id] = producers.Restore(row.Data, row.ForgottenBelow)
		r.last = r.tables[id]
	case r.errs[id] == nil:
		r.errs[id] = r.tables[id].RestoreArchive(row.Data, row.ForgottenBelow)
	}
}

// fitLast counts the last table, which has had all its rows, against the budget.
func (r *producerLoader) fitLast() {
	if r.last == nil {
		return
	}
	if r.last.Bytes() > r.room {
		r.last.Forget(time.Now().UnixMilli(), producers.RetryWindow, r.share)
	}
	r.room -= r.last.Bytes()
}
