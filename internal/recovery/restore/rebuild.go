package restore

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/producers"
	"github.com/varvelog/varve/tiering/segment"
)

// rebuild works out the new database's rows.
type rebuild struct {
	bucket         bucket.Bucket
	journalBuckets []journalBucket
	// writer is not set in a dry run, which writes no object.
	writer segment.Writer
	result model.Restoration
	report Report
	// used are the data objects that hold a restored segment.
	used map[string]bool
	logs map[inventory.Place]restoredLog
}

// plan fills in r.result and r.report from the newest catalog and from every index in the bucket.
func (r *rebuild) plan(ctx context.Context, marker binding.Marker) error {
	key, c, err := catalog.NewestWithKey(ctx, r.bucket)
	if err != nil {
		return err
	}
	all, err := readIndexes(ctx, r.bucket)
	if err != nil {
		return err
	}
	r.report.ClusterID = base64.RawURLEncoding.EncodeToString(c.ClusterID[:])
	r.report.Incarnation, r.report.CatalogTime = marker.Incarnation, time.UnixMilli(c.TakenAt).UTC()
	r.report.Partitions, r.report.Unreadable = []Partition{}, append([]inventory.Unreadable{}, all.unreadable...)

	c.MaxLeaderEpoch = max(c.MaxLeaderEpoch, all.maxLeaderEpoch)
	if c.MaxLeaderEpoch > math.MaxInt32-2*model.LeaderEpochLeap {
		return errors.New("the cluster has been restored so often that its leader epochs have run out")
	}
	// The old cluster may have used ids and epochs that the catalog does not know, so the new ones start far above.
	c.Incarnation = marker.Incarnation
	c.NextProducerID += model.ProducerIDLeap
	c.MaxLeaderEpoch += model.LeaderEpochLeap
	r.result.Catalog = c
	r.used, r.logs = map[string]bool{}, map[inventory.Place]restoredLog{}
	for n, topic := range c.Topics {
		for i := range topic.Partitions {
			place := inventory.Place{Topic: topic.ID, Partition: int32(i)}
			if err := r.addPartition(ctx, topic, int32(i), all.found(place)); err != nil {
				return fmt.Errorf("topic %q, partition %d: %w", topic.Name, i, err)
			}
			if len(r.report.Partitions[len(r.report.Partitions)-1].Gaps) == 0 {
				delete(all.byPlace, place)
			}
		}
		c.Topics[n].Import = topic.Import.Restored(c.TieredEnds[topic.ID])
	}
	if err := r.rewindOffsets(ctx, key); err != nil {
		return err
	}
	r.clampOffsets()
	r.discardUnused(all)
	return nil
}

// addPartition works out one partition's rows from its segments, and brings its entries in the catalog up to date.
func (r *rebuild) addPartition(
	ctx context.Context, topic model.CatalogTopic, index int32, found []*inventory.Found,
) error {
	entry, knownEnd := &topic.Partitions[index], &r.result.Catalog.TieredEnds[topic.ID][index]
	found = slices.DeleteFunc(found, func(f *inventory.Found) bool { return f.Retired(entry.Restores) })
	pieces := inventory.Cover(found, entry.LogStart)
	importing := topic.Import.Is(model.Importing) || topic.Import.Is(model.Promoting)
	if importing && len(pieces) == 0 && *knownEnd == 0 {
		// The copy begins again. Its start may lie within a batch, where no log can end.
		entry.LogStart = 0
	}
	// Offsets that are known to have been used are not given out again, even if they are lost.
	end := inventory.End(pieces, max(*knownEnd, entry.LogStart))
	*knownEnd = end
	entry.Restores = append(entry.Restores, model.RestorePoint{LeaderEpoch: r.result.Catalog.MaxLeaderEpoch, End: end})

	p := model.RestoredPartition{CatalogPartition: *entry, Topic: topic.ID, Index: index, End: end}
	p.Segments = make([]model.DatedSegment, 0, len(pieces))
	var open []segment.OpenTransaction
	var restored []inventory.Piece
	for _, piece := range pieces {
		f, err := r.segmentFor(ctx, piece)
		if segment.IsDamage(err) {
			unreadable := inventory.Unreadable{Object: piece.ObjectKey, Detail: err.Error()}
			r.report.Unreadable = append(r.report.Unreadable, unreadable)
			continue
		} else if err != nil {
			return err
		}
		if !r.used[f.ObjectKey] {
			r.used[f.ObjectKey] = true
			object := model.Object{Key: f.ObjectKey, IndexKey: segment.IndexKey(f.ObjectKey), Size: f.ObjectSize}
			r.result.Objects = append(r.result.Objects, object)
		}
		p.Segments = append(p.Segments, model.DatedSegment{Segment: f.Segment, WrittenAt: f.Index.WrittenAt})
		p.Aborts = append(p.Aborts, f.Index.Aborts...)
		open = f.Index.Open
		restored = append(restored, piece)
	}
	state := producers.FromOpen(open, end, time.Now().UnixMilli())
	p.ProducerState, p.StableEnd = state.Snapshot(), state.LastStableOffset(end)
	if importing {
		open = nil // The import goes on, and brings their markers.
	}
	for _, o := range open {
		// The leader aborts a promoted topic's imported transactions by itself.
		if o.FirstOffset >= topic.Import.End(index) {
			p.Unfinished = append(p.Unfinished, model.Producer{ID: o.ProducerID, Epoch: o.ProducerEpoch})
		}
	}
	r.logs[inventory.Place{Topic: topic.ID, Partition: index}] = restoredLog{entry.LogStart, end, open}
	r.result.Partitions = append(r.result.Partitions, p)
	r.report.Partitions = append(r.report.Partitions, Partition{
		Topic: topic.Name, Partition: index, Start: entry.LogStart, End: end,
		Aborted: len(open), Gaps: inventory.Gaps(restored, entry.LogStart, end),
	})
	return nil
}

// discardUnused makes garbage of the objects that are replaced, expired or of deleted topics. It leaves alone an object
// that the catalog cannot account for, or that may help to fill a gap: only such partitions are still in all.byPlace.
func (r *rebuild) discardUnused(all *indexes) {
	deleted := map[model.TopicID]bool{}
	for _, id := range r.result.Catalog.DeletedTopics {
		deleted[id] = true
	}
	for _, u := range r.report.Unreadable {
		r.used[u.Object] = true
	}
	for place, segments := range all.byPlace {
		for _, s := range segments {
			if !deleted[place.Topic] {
				r.used[s.row.ObjectKey] = true
			}
		}
	}
	for _, object := range all.objects {
		if !r.used[object.Key] {
			r.result.Garbage = append(r.result.Garbage, object.Key, segment.IndexKey(object.Key))
		}
	}
}
