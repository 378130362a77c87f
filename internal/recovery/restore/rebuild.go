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
	bucket bucket.Bucket
	// keys is nil in a dry run, which writes no object.
	keys   *segment.Keys
	result model.Restoration
	report Report
	// used are the data objects that hold a restored segment.
	used map[string]bool
	logs map[inventory.Place]restoredLog
}

func (r *rebuild) list(ctx context.Context) ([]bucket.Object, error) {
	// Records move from packs to segments, so this order misses none on the move.
	packs, err := inventory.List(ctx, r.bucket, segment.PacksFolder)
	if err != nil {
		return nil, err
	}
	segments, err := inventory.List(ctx, r.bucket, segment.SegmentsFolder)
	return append(packs, segments...), err
}

func (r *rebuild) plan(ctx context.Context, marker binding.Marker) error {
	key, c, err := catalog.NewestWithKey(ctx, r.bucket)
	if err != nil {
		return err
	}
	objects, err := r.list(ctx)
	if err != nil {
		return err
	}
	found, unreadable, err := inventory.Describe(ctx, r.bucket, objects)
	if err != nil {
		return err
	}
	r.report.ClusterID = base64.RawURLEncoding.EncodeToString(c.ClusterID[:])
	r.report.Incarnation, r.report.CatalogTime = marker.Incarnation, time.UnixMilli(c.TakenAt).UTC()
	r.report.Partitions, r.report.Unreadable = []Partition{}, append([]inventory.Unreadable{}, unreadable...)

	byPlace := map[inventory.Place][]*inventory.Found{}
	for _, f := range found {
		byPlace[f.Place] = append(byPlace[f.Place], f)
		c.MaxLeaderEpoch = max(c.MaxLeaderEpoch, f.Index.LeaderEpoch)
	}
	if c.MaxLeaderEpoch > math.MaxInt32-2*model.LeaderEpochLeap {
		return errors.New("the cluster has been restored so often that its leader epochs have run out")
	}
	c.Incarnation, c.NextProducerID, c.MaxLeaderEpoch = marker.Incarnation, c.NextProducerID+model.ProducerIDLeap, c.MaxLeaderEpoch+model.LeaderEpochLeap
	r.result.Catalog, r.used, r.logs = c, map[string]bool{}, map[inventory.Place]restoredLog{}
	for _, topic := range c.Topics {
		for i := range topic.Partitions {
			place := inventory.Place{Topic: topic.ID, Partition: int32(i)}
			if err := r.addPartition(ctx, topic, place, byPlace[place]); err != nil {
				return fmt.Errorf("topic %q, partition %d: %w", topic.Name, i, err)
			}
		}
	}
	if err := r.rewindOffsets(ctx, key); err != nil {
		return err
	}
	r.clampOffsets()
	r.discardUnused(found)
	return nil
}

// addPartition also brings the partition's entries in the catalog up to date.
func (r *rebuild) addPartition(ctx context.Context, topic model.CatalogTopic, place inventory.Place, found []*inventory.Found) error {
	entry, knownEnd := &topic.Partitions[place.Partition], &r.result.Catalog.TieredEnds[topic.ID][place.Partition]
	found = slices.DeleteFunc(found, func(f *inventory.Found) bool { return f.Retired(entry.Restores) })
	pieces := inventory.Cover(found, entry.LogStart)
	// Offsets that are known to have been used are not given out again, even if they are lost.
	end := inventory.End(pieces, max(*knownEnd, entry.LogStart))
	*knownEnd = end
	entry.Restores = append(entry.Restores, model.RestorePoint{LeaderEpoch: r.result.Catalog.MaxLeaderEpoch, End: end})

	p := model.RestoredPartition{CatalogPartition: *entry, Topic: topic.ID, Index: place.Partition, End: end}
	var open []segment.OpenTransaction
	var restored []inventory.Piece
	for _, piece := range pieces {
		f, err := r.materialize(ctx, piece)
		if inventory.IsDamage(err) {
			r.report.Unreadable = append(r.report.Unreadable, inventory.Unreadable{Object: piece.ObjectKey, Detail: err.Error()})
			continue
		} else if err != nil {
			return err
		}
		if !r.used[f.ObjectKey] {
			r.used[f.ObjectKey] = true
			r.result.Objects = append(r.result.Objects, model.Object{Key: f.ObjectKey, IndexKey: segment.IndexKey(f.ObjectKey), Size: f.ObjectSize})
		}
		p.Segments = append(p.Segments, model.RestoredSegment{Segment: f.Segment, WrittenAt: time.UnixMilli(f.Index.WrittenAt)})
		p.Aborts, open, restored = append(p.Aborts, f.Index.Aborts...), f.Index.Open, append(restored, piece)
	}
	state := producers.FromOpen(open, time.Now().UnixMilli())
	p.ProducerState, p.StableEnd = state.Snapshot(), state.LastStableOffset(end)
	for _, o := range open {
		p.Unfinished = append(p.Unfinished, model.Producer{ID: o.ProducerID, Epoch: o.ProducerEpoch})
	}
	r.logs[place] = restoredLog{start: entry.LogStart, end: end, aborted: open}
	r.result.Partitions = append(r.result.Partitions, p)
	r.report.Partitions = append(r.report.Partitions, Partition{
		Topic: topic.Name, Partition: place.Partition, Start: entry.LogStart, End: end,
		Aborted: len(open), Gaps: inventory.Gaps(restored, entry.LogStart, end),
	})
	return nil
}

// discardUnused makes garbage of the objects that are replaced, expired or of
// deleted topics. One that the catalog cannot account for, or that may help with
// a gap, is left as an orphan.
func (r *rebuild) discardUnused(found []*inventory.Found) {
	intact, deleted := map[inventory.Place]bool{}, map[model.TopicID]bool{}
	for i, p := range r.result.Partitions {
		intact[inventory.Place{Topic: p.Topic, Partition: p.Index}] = len(r.report.Partitions[i].Gaps) == 0
	}
	for _, id := range r.result.Catalog.DeletedTopics {
		deleted[id] = true
	}
	for _, u := range r.report.Unreadable {
		r.used[u.Object] = true
	}
	for _, f := range found {
		if !intact[f.Place] && !deleted[f.Topic] {
			r.used[f.ObjectKey] = true
		}
	}
	for _, f := range found {
		if !r.used[f.ObjectKey] {
			r.used[f.ObjectKey] = true
			r.result.Garbage = append(r.result.Garbage, f.ObjectKey, segment.IndexKey(f.ObjectKey))
		}
	}
}
