package retention

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/damage"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/segment"
)

// A segment goes when its newest record expires. That is too late for the rest if their timestamps lie far apart, as in
// a backfill or under a lowered limit. So retention also looks at the first record of each log, and if that is overdue,
// moves the log start to the first record that has not expired.

const (
	// searchesPerRun bounds the partitions whose records one run reads.
	searchesPerRun   = 2000
	parallelSearches = 8
	// segmentsPerSearch bounds the segments that one run reads of a partition.
	segmentsPerSearch = 8
	// A segment that goes whole within this many intervals is not worth reading.
	soonIntervals = 4
)

// expireOverdue reads the first records of logs, and moves the log starts past those that have expired.
func (j Job) expireOverdue(ctx context.Context, heads []model.LogHead) error {
	packs := rewrite.NewPackCopy(j.Bucket, j.Scratch)
	defer packs.Close()
	for _, head := range heads {
		packs.Include(head.First.Segment)
	}
	var mu sync.Mutex
	var starts []model.LogStart
	var firsts []model.FirstRecord
	g, reading := errgroup.WithContext(ctx)
	g.SetLimit(parallelSearches)
	for _, head := range heads {
		g.Go(func() error {
			first, err := j.findLogStart(reading, packs, head)
			if err != nil {
				return j.Damage.SetAside(reading, head.Name, head.Index, err)
			}
			mu.Lock()
			defer mu.Unlock()
			if first.LogStart > head.LogStart {
				starts = append(starts, startAt(head, first.LogStart))
			}
			if first.Timestamp != model.UnknownTimestamp {
				firsts = append(firsts, first)
			}
			return nil
		})
	}
	// What was found before a failure is still recorded.
	readErr := g.Wait()
	if err := j.Retention.RaiseLogStarts(ctx, starts); err != nil {
		return err
	}
	if err := j.Retention.RecordFirstRecords(ctx, firsts); err != nil {
		return err
	}
	return readErr
}

// findLogStart returns where the log should start, and the timestamp of the record there if the search reached it.
func (j Job) findLogStart(ctx context.Context, from segment.Source, head model.LogHead) (model.FirstRecord, error) {
	search := startSearch{head: head, config: topicconfig.Resolve(head.Overrides)}
	search.first = model.FirstRecord{
		Partition: head.Partition, LogStart: head.LogStart, Timestamp: model.UnknownTimestamp,
	}
	rows, err := j.Compaction.DatedSegmentsFrom(ctx, head.Partition, head.LogStart, segmentsPerSearch)
	for _, row := range rows {
		if err != nil || search.ended || row.Postponed {
			break
		}
		err = damage.In(row.Segment, searchSegment(ctx, from, row, &search))
	}
	if !search.overdue && !search.ended && len(rows) > 0 {
		// There are only markers so far. They go with their segment.
		search.first.Timestamp = plan.Dated(rows[0], rows[0].MaxTimestamp)
	}
	return search.first, err
}

func searchSegment(ctx context.Context, from segment.Source, row plan.Segment, search *startSearch) error {
	index, err := segment.ReadIndex(ctx, from, row.Segment)
	if err != nil {
		return err
	}
	for _, block := range index.Blocks {
		if search.ended {
			break
		}
		if block.End <= search.head.LogStart || block.Size == 0 ||
			search.skipExpired(row, block.MaxTimestamp, block.End) {
			continue
		}
		data, err := segment.ReadBlock(ctx, from, row.Segment, block)
		if err == nil {
			err = search.visitBlock(row, data)
		}
		if err != nil {
			return err
		}
		bufpool.Put(data)
	}
	return nil
}

// startSearch goes through a log's records in order, to find the first one that stays.
type startSearch struct {
	head   model.LogHead
	config topicconfig.Config
	// first is the result so far.
	first model.FirstRecord
	// overdue says that the log's first record was overdue, and ended that the search has met a record that stays.
	overdue, ended bool
}

// advanceTo moves the log start to end, and reports whether it could. It cannot unless the first record was overdue,
// nor past the start of an open transaction.
func (s *startSearch) advanceTo(end int64) bool {
	if !s.overdue || end > s.head.StableEnd {
		return false
	}
	s.first.LogStart = end
	return true
}

// skipExpired is advanceTo for the records below end, if the newest of them has expired.
func (s *startSearch) skipExpired(row plan.Segment, newest, end int64) bool {
	return plan.Expired(s.head, s.config, plan.Dated(row, newest)) && s.advanceTo(end)
}

func (s *startSearch) visitBlock(row plan.Segment, data []byte) error {
	for batch := range record.Batches(data) {
		if batch.IsControl() {
			// A marker has the time of its commit, and goes with the records before it.
			s.advanceTo(batch.EndOffset())
		} else if !s.skipExpired(row, batch.MaxTimestamp(), batch.EndOffset()) {
			if err := batch.Each(func(r record.Record) bool { return s.visit(row, r) }); err != nil || s.ended {
				return err
			}
		}
	}
	return nil
}

// visit reports whether the search goes on.
func (s *startSearch) visit(row plan.Segment, r record.Record) bool {
	if r.Offset < s.head.LogStart {
		return true
	}
	timestamp := plan.Dated(row, r.Timestamp)
	s.overdue = s.overdue || plan.Overdue(s.head, s.config, timestamp)
	if !s.skipExpired(row, r.Timestamp, r.Offset+1) {
		s.first.Timestamp, s.ended = timestamp, true
	}
	return !s.ended
}
