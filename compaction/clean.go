package compaction

import (
	"context"
	"errors"
	"maps"
	"sort"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

// A pass reads its segments again this often if retention or a drain replaces them.
const maxRereads = 8

// cleaner is one pass of key compaction. It first maps the keys of the dirty
// offsets, and then rewrites the log from its start, in order: were it killed
// at any point, what it had removed would have been superseded.
type cleaner struct {
	jobs   *Jobs
	survey model.Survey
	pass   *plan.Pass
	keys   *keyMap
	// end is where the map ends. Records from there on stay as they are.
	end int64
	// mapped is how far the map has come.
	mapped int64
	aborts map[int64][]model.Abort
	// open holds the producers whose present transaction had records when the
	// pass began, and whether any of those stay.
	open map[int64]bool
	// tombstones and markers say that the pass leaves some for a later one.
	tombstones, markers bool
}

// compact runs one pass. If the keys do not fit, it ends early, and the next
// goes on from there.
func (j *Jobs) compact(ctx context.Context, v model.Survey, work plan.Work) error {
	if work.Pass == nil {
		return nil
	}
	c := &cleaner{jobs: j, survey: v, pass: work.Pass, keys: newKeyMap(j.config.KeyBytes), end: work.Pass.End, open: map[int64]bool{}}
	defer c.keys.release()
	if err := c.eachRun(ctx, c.pass.Dirty, c.mapKeys); err != nil {
		return err
	}
	if err := c.eachRun(ctx, v.LogStart, c.thin); err != nil {
		return err
	}
	return j.session.Compaction.RecordCleaning(ctx, v.Partition, c.end, c.pass.Cleanings(c.tombstones, c.markers))
}

// eachRun gives do the segments from offset to the end of the pass, as many at
// a time as make one segment. It looks each run up when its turn has come.
func (c *cleaner) eachRun(ctx context.Context, offset int64, do func(context.Context, []plan.Segment, int64) error) error {
	shape := plan.ShapeOf(c.survey, c.jobs.limits)
	var failure error
	var missing string
	for rereads := 0; offset < c.end; {
		rows, err := c.jobs.session.Compaction.DatedSegmentsFrom(ctx, c.survey.Partition, offset, plan.MaxInputs)
		if rows = rows[:sort.Search(len(rows), func(i int) bool { return rows[i].Base >= c.end })]; len(rows) == 0 {
			return err
		}
		rows = shape.Take(rows)
		for _, row := range rows {
			if row.ObjectKey == missing {
				return failure
			}
		}
		if err := c.loadAborts(ctx, rows); err != nil {
			return err
		}
		failure = do(ctx, rows, offset)
		d, damaged := errors.AsType[*damage](failure)
		switch gone := damaged && errors.Is(d, bucket.ErrNotFound); {
		case failure == nil:
			offset = rows[len(rows)-1].End
		case rereads == maxRereads || !gone && !errors.Is(failure, errReplaced):
			return failure
		case gone:
			rereads, missing = rereads+1, d.row.ObjectKey
		default:
			rereads++
		}
	}
	return nil
}

func (c *cleaner) loadAborts(ctx context.Context, rows []plan.Segment) error {
	aborts, err := c.jobs.session.Segments.Aborts(ctx, c.survey.Partition, rows[0].Base, rows[len(rows)-1].End)
	c.aborts = map[int64][]model.Abort{}
	for _, a := range aborts {
		c.aborts[a.ProducerID] = append(c.aborts[a.ProducerID], a)
	}
	return err
}

// aborted is sure of its answer, since the pass ends at or below the last stable
// offset of a checkpoint, which recorded every abort that reaches below it.
func (c *cleaner) aborted(batch record.Batch) bool {
	if !batch.IsTransactional() {
		return false
	}
	aborts := c.aborts[batch.ProducerID()]
	i := sort.Search(len(aborts), func(i int) bool { return aborts[i].MarkerOffset > batch.BaseOffset() })
	return i < len(aborts) && aborts[i].FirstOffset <= batch.BaseOffset()
}

func (c *cleaner) mapKeys(ctx context.Context, rows []plan.Segment, from int64) error {
	inputs, err := openInputs(ctx, c.jobs.config.Bucket, rows)
	if err != nil {
		return err
	}
	// After a failure, the keys up to here are in the map already.
	from = max(from, c.mapped)
	err = c.jobs.scan(ctx, c.jobs.config.Bucket, inputs, from, func(batch record.Batch) error {
		if batch.BaseOffset() >= c.end {
			return errEnough
		}
		if batch.EndOffset() <= from || batch.IsControl() || c.aborted(batch) {
			return nil
		}
		c.mapped = batch.EndOffset()
		return batch.Each(func(r record.Record) bool {
			if r.Offset >= from && r.Key != nil && !c.keys.put(r.Key, r.Offset) {
				c.end = r.Offset
			}
			return r.Offset < c.end
		})
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// thin rewrites the segments, of which the offsets below from are done: a drain
// may have joined them to later ones.
func (c *cleaner) thin(ctx context.Context, rows []plan.Segment, from int64) error {
	open := maps.Clone(c.open)
	err := c.jobs.replace(ctx, rows, func(batch record.Batch) (record.Batch, error) {
		switch {
		case batch.EndOffset() <= c.survey.LogStart:
			return nil, nil
		case batch.EndOffset() <= from || batch.BaseOffset() >= c.end:
			return batch, nil
		case batch.IsControl():
			return c.thinMarker(batch), nil
		default:
			return c.thinRecords(batch)
		}
	})
	if err != nil {
		c.open = open
	}
	return err
}

// isLast picks the record that always stays. Clients know that they have reached
// the end of a log only by being given it.
func (c *cleaner) isLast(offset int64) bool { return offset == c.end-1 }

// thinMarker drops a marker only in a later pass than its transaction's records.
func (c *cleaner) thinMarker(marker record.Batch) record.Batch {
	stay, had := c.open[marker.ProducerID()]
	delete(c.open, marker.ProducerID())
	offset := marker.BaseOffset()
	if !had && offset < c.pass.Ripe && !c.isLast(offset) {
		return nil
	}
	c.markers = c.markers || !stay && (had || offset >= c.pass.Dirty)
	return marker
}

func (c *cleaner) thinRecords(batch record.Batch) (record.Batch, error) {
	aborted := c.aborted(batch)
	kept, err := batch.Filter(func(r record.Record) bool {
		switch {
		case r.Offset < c.survey.LogStart:
			return false
		case r.Offset >= c.end:
			return true
		case c.isLast(r.Offset):
		case aborted:
			return false
		case r.Key == nil:
			// It was written before the topic was compacted, and nothing replaces it.
			return true
		case r.Value == nil && r.Offset < c.pass.Ripe || c.keys.superseded(r.Key, r.Offset):
			return false
		}
		c.tombstones = c.tombstones || r.Value == nil && r.Offset >= c.pass.Dirty
		return true
	})
	if batch.IsTransactional() {
		c.open[batch.ProducerID()] = c.open[batch.ProducerID()] || kept != nil
	}
	return kept, err
}
