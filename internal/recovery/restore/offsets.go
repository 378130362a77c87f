package restore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// restoredLog is a partition's offsets, and the transactions that are aborted at its end.
type restoredLog struct {
	start, end int64
	aborted    []segment.OpenTransaction
}

// holds reports whether the log has everything that had been committed to it when a catalog was taken.
func (l restoredLog) holds(pending model.PendingEnd) bool {
	return l.end >= pending.End && !slices.ContainsFunc(l.aborted, func(t segment.OpenTransaction) bool {
		return t.FirstOffset < pending.End && slices.Contains(pending.Committing, t.ProducerID)
	})
}

// predatesLoss reports whether the restored logs hold every record that was acknowledged before the catalog's snapshot,
// other than in topics deleted since.
func (r *rebuild) predatesLoss(c model.Catalog) bool {
	return !slices.ContainsFunc(c.PendingEnds, func(pending model.PendingEnd) bool {
		log, live := r.logs[inventory.Place{Topic: pending.Topic, Partition: pending.Partition}]
		return live && !log.holds(pending)
	})
}

// rewindOffsets moves every group back to its offsets in the newest catalog from before the first lost record of any
// topic. A lost record may be the output of any group, and a group that went on from later offsets would never write it
// again.
func (r *rebuild) rewindOffsets(ctx context.Context, newestKey string) error {
	keys, err := catalog.Keys(ctx, r.bucket)
	if err != nil {
		return err
	}
	incarnation, _, _ := strings.Cut(newestKey, ".")
	earlier := slices.DeleteFunc(keys, func(key string) bool {
		return key >= newestKey || !strings.HasPrefix(key, incarnation)
	})
	newest, at := r.result.Catalog, r.result.Catalog
	offsets := slices.Clone(newest.Offsets)
	r.report.GroupsFromStart = []string{}
	for _, key := range slices.Backward(earlier) {
		if r.predatesLoss(at) {
			break
		}
		c, err := catalog.Read(ctx, r.bucket, key)
		if errors.Is(err, bucket.ErrNotFound) || errors.Is(err, catalog.ErrUnreadable) {
			continue // One that is older still is as safe.
		} else if err != nil {
			return err
		}
		at = c
		r.moveBack(offsets, c.Offsets)
	}
	if !r.predatesLoss(at) {
		if at.First {
			r.moveBack(offsets, nil)
		} else {
			r.report.OffsetsMayBeAhead = true
		}
	}
	r.report.OffsetsTime = time.UnixMilli(at.TakenAt).UTC()
	for i, o := range offsets {
		if o.Offset != newest.Offsets[i].Offset {
			r.report.RewoundOffsets++
		}
	}
	slices.Sort(r.report.GroupsFromStart)
	r.report.GroupsFromStart = slices.Compact(r.report.GroupsFromStart)
	// The restored cluster's first catalog waits for no checkpoint.
	r.result.Catalog.PendingEnds, r.result.Catalog.First = nil, false
	r.result.Catalog.Offsets = offsets
	return nil
}

type offsetKey struct {
	group string
	inventory.Place
}

func keyOf(o model.CatalogOffset) offsetKey {
	return offsetKey{string(o.Group), inventory.Place{Topic: o.Topic, Partition: o.Partition}}
}

// moveBack lowers each offset to its value in an earlier catalog. It never raises one, so a reset to an earlier offset
// stands. An offset that the earlier catalog lacks, or that is below the log start, goes to the start of its log.
// Without a valid offset a consumer would reset itself, by default to the end.
func (r *rebuild) moveBack(offsets, earlier []model.CatalogOffset) {
	before := make(map[offsetKey]model.CatalogOffset, len(earlier))
	for _, o := range earlier {
		before[keyOf(o)] = o
	}
	for i, o := range offsets {
		old, existed := before[keyOf(o)]
		if !existed {
			old = model.CatalogOffset{Group: o.Group, Topic: o.Topic, Partition: o.Partition, Offset: -1}
		}
		if start := r.logs[keyOf(o).Place].start; old.Offset < start {
			old.Offset, old.LeaderEpoch = start, -1
		}
		if old.Offset <= o.Offset {
			offsets[i] = old
		}
		if !existed && old.Offset < o.Offset {
			r.report.GroupsFromStart = append(r.report.GroupsFromStart, string(o.Group))
		}
	}
}

// clampOffsets moves offsets that are beyond the end of their log back to it. Otherwise the group would skip the new
// records that are given the offsets of lost ones.
func (r *rebuild) clampOffsets() {
	c := r.result.Catalog
	r.report.GroupOffsets = len(c.Offsets)
	for i, o := range c.Offsets {
		if log, live := r.logs[keyOf(o).Place]; live && o.Offset > log.end {
			c.Offsets[i].Offset, c.Offsets[i].LeaderEpoch = log.end, -1
			r.report.ClampedOffsets++
		}
	}
}
