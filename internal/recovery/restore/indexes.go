package restore

import (
	"context"

	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// indexes is what a restore keeps of all the indexes in the bucket. It can have millions of segments, so it keeps
// little more of each than its row.
type indexes struct {
	byPlace map[inventory.Place][]indexedSegment
	// objects are those that hold a segment.
	objects        []*bucket.Object
	unreadable     []inventory.Unreadable
	maxLeaderEpoch int32
}

type indexedSegment struct {
	row         model.Segment
	object      *bucket.Object
	writtenAt   int64
	leaderEpoch int32
	// transactions is nil if the segment has no aborts and no open transactions.
	transactions *segment.Index
}

// readIndexes reads every index object once. If one has been deleted since the listing, it starts again, because its
// records may have moved to an object that was not listed.
func readIndexes(ctx context.Context, b bucket.Bucket) (*indexes, error) {
	const maxListings = 3
	for listings := 1; ; listings++ {
		packs, own, err := inventory.ListWithPacks(ctx, b, segment.SegmentsFolder)
		if err != nil {
			return nil, err
		}
		all := &indexes{byPlace: map[inventory.Place][]indexedSegment{}}
		missed, err := inventory.Describe(ctx, b, append(packs, own...), nil, all.add)
		if all.unreadable = missed.Unreadable; err != nil || !missed.Deleted || listings == maxListings {
			return all, err
		}
	}
}

func (all *indexes) add(f *inventory.Found) {
	if n := len(all.objects); n == 0 || all.objects[n-1].Key != f.ObjectKey {
		all.objects = append(all.objects, &bucket.Object{Key: f.ObjectKey, Size: f.ObjectSize, Modified: f.Modified})
	}
	x := f.Index
	s := indexedSegment{f.Segment, all.objects[len(all.objects)-1], x.WrittenAt, x.LeaderEpoch, nil}
	if len(x.Aborts)+len(x.Open) > 0 {
		s.transactions = &segment.Index{Aborts: x.Aborts, Open: x.Open}
	}
	all.byPlace[f.Place] = append(all.byPlace[f.Place], s)
	all.maxLeaderEpoch = max(all.maxLeaderEpoch, x.LeaderEpoch)
}

// found returns a partition's segments. Their indexes have only the date, the epoch and the transactions.
func (all *indexes) found(place inventory.Place) []*inventory.Found {
	found := make([]*inventory.Found, len(all.byPlace[place]))
	for i, s := range all.byPlace[place] {
		x := &segment.Index{Header: segment.Header{WrittenAt: s.writtenAt, LeaderEpoch: s.leaderEpoch}}
		if s.transactions != nil {
			x.Aborts, x.Open = s.transactions.Aborts, s.transactions.Open
		}
		found[i] = &inventory.Found{
			Place: place, Segment: s.row, ObjectSize: s.object.Size, Modified: s.object.Modified, Index: x,
		}
	}
	return found
}
