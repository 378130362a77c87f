package compaction

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// A segment goes when its newest record expires. That is too late for the rest
// if their timestamps lie far apart, as in a backfill or under a lowered limit.
// So retention also looks at the first record of each log, and if that is
// overdue, moves the log start to the first record that has not expired.

const (
	// cutsPerSweep bounds the partitions whose records one sweep reads.
	cutsPerSweep = 2000
	parallelCuts = 8
	// segmentsPerCut bounds the segments that one sweep reads of a partition.
	segmentsPerCut = 8
	// A segment that goes whole within this many intervals is not worth reading.
	cutIntervals = 4
)

// cutLogs looks at the first records of logs, and cuts off those that are overdue.
func (j *Jobs) cutLogs(ctx context.Context, heads []model.LogHead) error {
	var mu sync.Mutex
	var starts []model.LogStart
	var firsts []model.FirstRecord
	g, reading := errgroup.WithContext(ctx)
	g.SetLimit(parallelCuts)
	for _, head := range heads {
		g.Go(func() error {
			first, err := j.findCut(reading, head)
			if err != nil {
				return j.excuse(reading, model.Survey{Name: head.Name, Index: head.Index}, err)
			}
			mu.Lock()
			defer mu.Unlock()
			if first.LogStart > head.LogStart {
				starts = append(starts, model.LogStart{
					Partition: head.Partition, Offset: first.LogStart, Overrides: head.Overrides,
				})
			}
			if first.Timestamp != model.UnknownTimestamp {
				firsts = append(firsts, first)
			}
			return nil
		})
	}
	// What was found before a failure is good.
	readErr := g.Wait()
	if err := j.session.Retention.RaiseLogStarts(ctx, starts); err != nil {
		return err
	}
	if err := j.session.Retention.RecordFirstRecords(ctx, firsts); err != nil {
		return err
	}
	return readErr
}

// findCut returns where the log should start, and the timestamp of its first
// record then, if it got that far.
func (j *Jobs) findCut(ctx context.Context, head model.LogHead) (model.FirstRecord, error) {
	search := cutSearch{head: head, config: topicconfig.Resolve(head.Overrides)}
	search.first = model.FirstRecord{
		Partition: head.Partition, LogStart: head.LogStart, Timestamp: model.UnknownTimestamp,
	}
	rows, err := j.session.Compaction.DatedSegmentsFrom(ctx, head.Partition, head.LogStart, segmentsPerCut)
	for _, row := range rows {
		if err != nil || search.ended || row.Postponed {
			break
		}
		err = j.searchSegment(ctx, row, &search)
	}
	if !search.cutting && !search.ended && len(rows) > 0 {
		// There are only markers so far. They go with their segment.
		search.first.Timestamp = plan.Dated(rows[0], rows[0].MaxTimestamp)
	}
	return search.first, err
}

func (j *Jobs) searchSegment(ctx context.Context, row plan.Segment, search *cutSearch) error {
	inputs, err := openInputs(ctx, j.config.Bucket, []plan.Segment{row})
	if err != nil {
		return err
	}
	for _, block := range inputs[0].index.Blocks {
		if search.ended {
			break
		}
		if block.End <= search.head.LogStart || block.Size == 0 ||
			search.cutExpired(row, block.MaxTimestamp, block.End) {
			continue
		}
		loaded := chunk{row: row, Block: block}
		if err = loaded.load(ctx, j.config.Bucket); err == nil {
			err = search.visitBlock(row, loaded.data)
		}
		if err != nil {
			return blame(row, row.ObjectKey, err)
		}
		bufpool.Put(loaded.data)
	}
	return nil
}

// cutSearch goes through a log's records in order.
type cutSearch struct {
	head   model.LogHead
	config topicconfig.Config
	// first is the result so far.
	first model.FirstRecord
	// cutting says that the log's first record was overdue, and ended that the
	// search has met a record that stays.
	cutting, ended bool
}

// cutTo moves the log start to end, if a cut has begun and no open transaction is in the way.
func (s *cutSearch) cutTo(end int64) bool {
	if !s.cutting || end > s.head.StableEnd {
		return false
	}
	s.first.LogStart = end
	return true
}

// cutExpired is cutTo for records of a segment whose newest has the given timestamp.
func (s *cutSearch) cutExpired(row plan.Segment, newest, end int64) bool {
	return plan.Expired(s.head, s.config, plan.Dated(row, newest)) && s.cutTo(end)
}

func (s *cutSearch) visitBlock(row plan.Segment, data []byte) error {
	for len(data) > 0 && !s.ended {
		batch, rest, err := record.Next(data)
		if err != nil {
			return err
		}
		data = rest
		if batch.IsControl() {
			// A marker has the time of its commit, and goes with the records before it.
			s.cutTo(batch.EndOffset())
			continue
		}
		if s.cutExpired(row, batch.MaxTimestamp(), batch.EndOffset()) {
			continue
		}
		if err := batch.Each(func(r record.Record) bool { s.visit(row, r); return !s.ended }); err != nil {
			return err
		}
	}
	return nil
}

func (s *cutSearch) visit(row plan.Segment, r record.Record) {
	if r.Offset < s.head.LogStart {
		return
	}
	timestamp := plan.Dated(row, r.Timestamp)
	s.cutting = s.cutting || plan.Overdue(s.head, s.config, timestamp)
	if !s.cutExpired(row, r.Timestamp, r.Offset+1) {
		s.first.Timestamp, s.ended = timestamp, true
	}
}
