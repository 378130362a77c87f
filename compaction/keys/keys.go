// Package keys is key compaction: of the records with one key, it keeps only the last. plan says when a pass is due and
// how far it goes, and merge starts it. Start with Compactor.Compact.
package keys

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sort"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/damage"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

// maxRereads is how often a pass looks its segments up again because retention or a merge has replaced them.
const maxRereads = 8

// errMapped ends the scan that fills the key map.
var errMapped = errors.New("the key map has reached its end")

// Compactor compacts partitions by key.
type Compactor struct {
	Segments metadata.SegmentStore
	// KeyBytes is the memory budget for the keys of one pass.
	KeyBytes int64
}

// Result is what a pass has done, once its rewrites have taken effect.
type Result struct {
	CleanEnd  int64
	Cleanings []model.Cleaning
}

// cleaner is the state of one pass.
type cleaner struct {
	Compactor
	*rewrite.Batch
	state model.CompactionState
	pass  *plan.Pass
	keys  *keyMap
	// end is where the key map ends. Records from there on stay as they are.
	end int64
	// mapped is how far the key map has been filled.
	mapped int64
	// aborts are those of the segments being read, by producer id.
	aborts map[int64][]model.Abort
	// open has an entry for each producer with records in a transaction whose marker the pass has not reached yet. The
	// value says whether any of those records stay.
	open map[int64]bool
	// tombstones and markers say that the pass leaves some for a later one.
	tombstones, markers bool
}

// Compact runs one pass. It first maps the keys of the dirty offsets. Then it rewrites the log in order from its start,
// so if it is killed, no tombstone has gone before the values that it deletes. If the keys do not all fit in memory,
// the pass ends early, and the next one goes on from there. The caller flushes the batch, and then records the result.
func (k Compactor) Compact(
	ctx context.Context, batch *rewrite.Batch, state model.CompactionState, pass *plan.Pass,
) (Result, error) {
	c := &cleaner{Compactor: k, Batch: batch, state: state, pass: pass, end: pass.End, open: map[int64]bool{}}
	c.keys = newKeyMap(k.KeyBytes)
	defer c.keys.release()
	if err := c.eachRun(ctx, pass.Dirty, c.mapKeys); err != nil {
		return Result{}, err
	}
	if err := c.eachRun(ctx, state.LogStart, c.clean); err != nil {
		return Result{}, err
	}
	return Result{c.end, pass.Cleanings(c.tombstones, c.markers)}, nil
}

// eachRun calls do with the segments from offset to the end of the pass, as many at a time as make one segment. It
// looks each run up only when its turn has come, and again if another job has replaced it meanwhile. An object that is
// missing although its row is still there is damage.
func (c *cleaner) eachRun(
	ctx context.Context, offset int64, do func(context.Context, []plan.Segment, int64) error,
) error {
	shape := plan.ShapeOf(c.state, c.Limits)
	var failure error
	var missing string
	for rereads := 0; offset < c.end; {
		rows, err := c.Compaction.DatedSegmentsFrom(ctx, c.state.Partition, offset, plan.MaxInputs)
		rows = rows[:sort.Search(len(rows), func(i int) bool { return rows[i].Base >= c.end })]
		if len(rows) == 0 {
			return err
		}
		rows = shape.Take(rows)
		if slices.ContainsFunc(rows, func(row plan.Segment) bool { return row.ObjectKey == missing }) {
			return failure
		}
		if err := c.loadAborts(ctx, rows); err != nil {
			return err
		}
		failure = do(ctx, rows, offset)
		d, damaged := errors.AsType[*damage.Error](failure)
		switch gone := damaged && errors.Is(d, bucket.ErrNotFound); {
		case failure == nil:
			offset = rows[len(rows)-1].End
		case rereads == maxRereads || !gone && !errors.Is(failure, rewrite.ErrReplaced):
			return failure
		case gone:
			rereads, missing = rereads+1, d.Row.ObjectKey
		default:
			rereads++
		}
	}
	return nil
}

func (c *cleaner) loadAborts(ctx context.Context, rows []plan.Segment) error {
	aborts, err := c.Segments.Aborts(ctx, c.state.Partition, rows[0].Base, rows[len(rows)-1].End)
	c.aborts = map[int64][]model.Abort{}
	for _, a := range aborts {
		c.aborts[a.ProducerID] = append(c.aborts[a.ProducerID], a)
	}
	return err
}

// aborted reports whether a batch belongs to an aborted transaction. No abort can be missing: the pass ends at or below
// the last stable offset of a checkpoint, and that checkpoint recorded every abort that reaches below it.
func (c *cleaner) aborted(batch record.Batch) bool {
	if !batch.IsTransactional() {
		return false
	}
	aborts := c.aborts[batch.ProducerID()]
	i := sort.Search(len(aborts), func(i int) bool { return aborts[i].MarkerOffset > batch.BaseOffset() })
	return i < len(aborts) && aborts[i].FirstOffset <= batch.BaseOffset()
}

// mapKeys adds the keys of the committed records to the map, and ends the pass where the map is full.
func (c *cleaner) mapKeys(ctx context.Context, rows []plan.Segment, from int64) error {
	inputs, err := rewrite.ReadIndexes(ctx, c.Inputs, rows)
	if err != nil {
		return err
	}
	// After a failure, the keys up to here are in the map already.
	from = max(from, c.mapped)
	err = c.Scan(ctx, c.Inputs, inputs, from, func(batch record.Batch) error {
		if batch.BaseOffset() >= c.end {
			return errMapped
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
	if errors.Is(err, errMapped) {
		return nil
	}
	return err
}

// clean rewrites the segments without the records that may go. Offsets below from are already done; they turn up again
// if a merge has joined them to later ones.
func (c *cleaner) clean(ctx context.Context, rows []plan.Segment, from int64) error {
	open := maps.Clone(c.open)
	err := c.Replace(ctx, c.state, rows, func(batch record.Batch) (record.Batch, error) {
		switch {
		case batch.EndOffset() <= c.state.LogStart:
			return nil, nil
		case batch.EndOffset() <= from || batch.BaseOffset() >= c.end:
			return batch, nil
		case batch.IsControl():
			return c.cleanMarker(batch), nil
		default:
			return c.cleanRecords(batch)
		}
	})
	if err != nil {
		c.open = open
	}
	return err
}

// isLast reports whether offset is the last of the pass. That record always stays, because a client knows that it has
// reached the end of a log only by being given it.
func (c *cleaner) isLast(offset int64) bool { return offset == c.end-1 }

// cleanMarker returns the marker, or nil if it may go. A marker goes only in a later pass than the last record of its
// transaction.
func (c *cleaner) cleanMarker(marker record.Batch) record.Batch {
	stay, had := c.open[marker.ProducerID()]
	delete(c.open, marker.ProducerID())
	offset := marker.BaseOffset()
	if !had && offset < c.pass.RemoveBelow && !c.isLast(offset) {
		return nil
	}
	c.markers = c.markers || !stay && (had || offset >= c.pass.Dirty)
	return marker
}

func (c *cleaner) cleanRecords(batch record.Batch) (record.Batch, error) {
	aborted := c.aborted(batch)
	kept, err := batch.Filter(func(r record.Record) bool {
		switch {
		case r.Offset < c.state.LogStart:
			return false
		case r.Offset >= c.end:
			return true
		case c.isLast(r.Offset):
		case aborted:
			return false
		case r.Key == nil:
			// It was written before the topic was compacted, and nothing replaces it.
			return true
		case r.Value == nil && r.Offset < c.pass.RemoveBelow || c.keys.superseded(r.Key, r.Offset):
			return false
		}
		c.tombstones = c.tombstones || r.Value == nil && r.Offset >= c.pass.Dirty
		return true
	})
	if kept == nil && err == nil && batch.EndOffset() == c.end {
		// An imported batch may have no record at its last offset, or none at all.
		kept = batch
	}
	if batch.IsTransactional() {
		c.open[batch.ProducerID()] = c.open[batch.ProducerID()] || kept != nil
	}
	return kept, err
}
