package replay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// listing is the topic as the newest catalog has it, and the objects that may hold its segments.
type listing struct {
	topic      model.CatalogTopic
	tieredEnds []int64
	// packs are in the order of their first partitions.
	packs []pack
	// own are the segments that have an object of their own, whose key says what it holds.
	own map[int32][]*inventory.Found
}

// pack is a pack whose key says that it may hold the topic's partitions from first to last.
type pack struct {
	bucket.Object
	first, last int32
}

// list reads the catalog and lists the bucket. It reads no index.
func (r *Replay) list(ctx context.Context) error {
	c, err := catalog.Newest(ctx, r.bucket)
	if err != nil {
		return err
	}
	topic, err := r.findTopic(c)
	if err != nil {
		return err
	}
	prefix := segment.SegmentsFolder + topic.ID.String() + "/"
	if len(r.partitions) == 1 {
		prefix = segment.PartitionFolder(topic.ID, r.partitions[0].Partition)
	}
	packs, own, err := inventory.ListWithPacks(ctx, r.bucket, prefix)
	if err != nil {
		return err
	}
	l := listing{topic: topic, tieredEnds: c.TieredEnds[topic.ID], own: map[int32][]*inventory.Found{}}
	for _, object := range packs {
		first, last, mayHold := segment.ParsePackKey(object.Key).Partitions(topic.ID)
		if i := r.indexOf(first); mayHold && i < len(r.partitions) && r.partitions[i].Partition <= last {
			l.packs = append(l.packs, pack{object, r.partitions[i].Partition, last})
		}
	}
	slices.SortStableFunc(l.packs, func(a, b pack) int { return cmp.Compare(a.first, b.first) })
	for _, object := range own {
		if f, ok := inventory.FromKey(object); ok {
			l.own[f.Place.Partition] = append(l.own[f.Place.Partition], f)
		}
	}
	r.listing = l
	return nil
}

// indexOf returns the position in r.partitions of the first one whose number is at least partition.
func (r *Replay) indexOf(partition int32) int {
	return sort.Search(len(r.partitions), func(i int) bool { return r.partitions[i].Partition >= partition })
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
