package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// findPieces lists the bucket, and works out which segments each partition is read from. It reads only the indexes of
// packs, which are few because they are soon repacked. The key of any other object says what it holds.
func (r *Replay) findPieces(ctx context.Context) error {
	c, err := catalog.Newest(ctx, r.bucket)
	if err != nil {
		return err
	}
	topic, err := r.findTopic(c)
	if err != nil {
		return err
	}
	found, err := r.findSegments(ctx, topic)
	if err != nil {
		return err
	}
	for _, p := range r.partitions {
		entry := topic.Partitions[p.Partition]
		p.pieces = inventory.Cover(found[p.Partition], entry.LogStart)
		if p.listed && !p.done && !p.seeking && p.next < entry.LogStart {
			p.fail(p.next, entry.LogStart, errors.New("they were deleted during the replay"))
		}
		if p.seeking && !p.done && p.next < entry.LogStart {
			p.deleted, p.reachesBack = entry.LogStart, false
		}
		if p.next = max(p.next, entry.LogStart); !p.listed {
			p.Start = entry.LogStart
			p.End = inventory.End(p.pieces, max(entry.LogStart, c.TieredEnds[topic.ID][p.Partition]))
			p.listed = true
		}
	}
	return nil
}

// findTopic finds the topic in the catalog. The first call also chooses the partitions.
func (r *Replay) findTopic(c model.Catalog) (model.CatalogTopic, error) {
	i := slices.IndexFunc(c.Topics, func(t model.CatalogTopic) bool { return t.Name == r.options.Topic })
	switch {
	case r.partitions != nil && (i < 0 || c.Topics[i].ID != r.Topic.ID):
		return model.CatalogTopic{}, fmt.Errorf("topic %q was deleted during the replay", r.options.Topic)
	case r.partitions != nil:
		return c.Topics[i], nil
	case i < 0:
		unknown := &UnknownTopicError{Topic: r.options.Topic}
		for _, t := range c.Topics {
			unknown.Known = append(unknown.Known, t.Name)
		}
		return model.CatalogTopic{}, unknown
	}
	topic := c.Topics[i]
	for _, wanted := range r.options.Partitions {
		if wanted < 0 || wanted >= len(topic.Partitions) {
			return topic, fmt.Errorf("topic %q has no partition %d; it has 0 to %d",
				topic.Name, wanted, len(topic.Partitions)-1)
		}
	}
	r.Topic = topic
	for index := range topic.Partitions {
		if len(r.options.Partitions) == 0 || slices.Contains(r.options.Partitions, index) {
			r.partitions = append(r.partitions, &partition{Reach: Reach{Partition: int32(index)}, topic: topic.Name})
		}
	}
	return topic, nil
}

func (r *Replay) findSegments(ctx context.Context, topic model.CatalogTopic) (map[int32][]*inventory.Found, error) {
	// A repack moves records from packs to other objects, so listing the packs first misses none that are being moved.
	packs, err := inventory.List(ctx, r.bucket, segment.PacksFolder)
	if err != nil {
		return nil, err
	}
	all, unreadable, err := inventory.Describe(ctx, r.bucket, packs)
	if err != nil {
		return nil, err
	}
	r.Unreadable = unreadable
	prefix := segment.SegmentsFolder + topic.ID.String() + "/"
	if len(r.partitions) == 1 {
		prefix = segment.PartitionFolder(topic.ID, r.partitions[0].Partition)
	}
	own, err := inventory.List(ctx, r.bucket, prefix)
	if err != nil {
		return nil, err
	}
	for _, object := range own {
		if f, ok := inventory.FromKey(object); ok {
			all = append(all, f)
		}
	}
	found := map[int32][]*inventory.Found{}
	for _, f := range all {
		index := f.Place.Partition
		if f.Topic != topic.ID || uint(index) >= uint(len(topic.Partitions)) {
			continue
		}
		points := topic.Partitions[index].Restores
		if f.Index == nil && f.SpansRestore(points) {
			// Damage is reported when the replay gets there.
			if f.Index, err = f.ReadIndex(ctx, r.bucket); err != nil && !segment.IsDamage(err) {
				return nil, err
			}
		}
		if !f.Retired(points) {
			found[index] = append(found[index], f)
		}
	}
	return found, nil
}

// readEnds learns from each partition's last index when it was written and which transactions are open. It reports
// false if such an index has just been deleted.
func (r *Replay) readEnds(ctx context.Context) (complete bool, err error) {
	complete = true
	lastIndex := func(ctx context.Context, p *partition) (*segment.Index, error) {
		if len(p.pieces) == 0 {
			return nil, nil
		}
		return r.summary(ctx, p.pieces[len(p.pieces)-1].Found)
	}
	for got := range inflight.Map(ctx, indexesInFlight, slices.Values(r.partitions), lastIndex) {
		if got.Err != nil && !segment.IsDamage(got.Err) {
			return false, got.Err
		}
		complete = complete && !errors.Is(got.Err, bucket.ErrNotFound)
		p := got.In
		if p.StableEnd = p.End; got.Out != nil {
			p.WrittenAt = time.UnixMilli(got.Out.WrittenAt).UTC()
			for _, open := range got.Out.Open {
				p.StableEnd = max(p.Start, min(p.StableEnd, open.FirstOffset))
			}
		}
	}
	return complete, nil
}

// summary returns a segment's index, perhaps without its blocks.
func (r *Replay) summary(ctx context.Context, f *inventory.Found) (*segment.Index, error) {
	if f.Index != nil {
		return f.Index, nil
	}
	return f.ReadIndex(ctx, r.bucket)
}
