package replay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// groupLimits bound a group, though it always has one partition.
type groupLimits struct {
	// packs is how many indexes may be read for a group. It may always have twice as many packs as its first partition.
	packs int
	// blocks is how many blocks its packed segments may have.
	blocks int
}

// A block costs about 400 bytes if it is a whole segment.
var usualLimits = groupLimits{packs: 256, blocks: 250_000}

// group is the run of r.partitions whose pieces are known. A replay goes through a large topic a group at a time, so
// that neither its start nor its memory depends on the packs of the other partitions.
type group struct{ from, to int }

func (r *Replay) members() []*partition { return r.partitions[r.group.from:r.group.to] }

// openGroup works out which segments are read for the partition at position from, and for some after it.
func (r *Replay) openGroup(ctx context.Context, from int) error {
	for attempt := 1; ; attempt++ {
		for _, p := range r.members() {
			p.pieces = nil
		}
		missed, err := r.findPieces(ctx, from)
		if err != nil {
			return err
		}
		deleted, err := r.readEnds(ctx)
		if err != nil {
			return err
		}
		if !missed.Deleted && !deleted || attempt == maxListings {
			r.announce(missed.Unreadable)
			return nil
		}
		if err := r.list(ctx); err != nil {
			return err
		}
	}
}

// packsFrom returns the end of the group that begins at position from, and the packs that it needs.
func (r *Replay) packsFrom(from int) (to int, objects []bucket.Object) {
	first := r.partitions[from].Partition
	packs := slices.DeleteFunc(slices.Clone(r.listing.packs), func(p pack) bool { return p.last < first })
	to = len(r.partitions)
	if ofFirst := slices.IndexFunc(packs, func(p pack) bool { return p.first > first }); ofFirst >= 0 {
		if limit := max(2*ofFirst, r.limits.packs); limit < len(packs) {
			to = r.indexOf(packs[limit].first)
		}
	}
	for _, p := range packs {
		if p.first <= r.partitions[to-1].Partition {
			objects = append(objects, p.Object)
		}
	}
	return to, objects
}

// findPieces makes a group that begins at position from, and chooses its partitions' segments.
func (r *Replay) findPieces(ctx context.Context, from int) (inventory.Missed, error) {
	to, packs := r.packsFrom(from)
	first, last := r.partitions[from].Partition, r.partitions[to-1].Partition
	wanted := func(p inventory.Place) bool {
		return p.Topic == r.Topic.ID && first <= p.Partition && p.Partition <= last
	}
	found, blocks := make([][]*inventory.Found, to-from), 0
	missed, err := inventory.Describe(ctx, r.bucket, packs, wanted, func(f *inventory.Found) {
		if i := r.indexOf(f.Place.Partition); i < to && r.partitions[i].Partition == f.Place.Partition {
			found[i-from] = append(found[i-from], f)
			blocks += len(f.Index.Blocks)
		}
		// The last partitions make room, and are left to the next group.
		for ; blocks > r.limits.blocks && to > from+1; to-- {
			for _, dropped := range found[to-1-from] {
				blocks -= len(dropped.Index.Blocks)
			}
			found[to-1-from] = nil
		}
	})
	r.group = group{from, to}
	for i, p := range r.members() {
		if err == nil {
			err = r.cover(ctx, p, append(found[i], r.listing.own[p.Partition]...))
		}
	}
	return missed, err
}

// cover chooses among a partition's segments.
func (r *Replay) cover(ctx context.Context, p *partition, found []*inventory.Found) (err error) {
	entry := r.listing.topic.Partitions[p.Partition]
	for _, f := range found {
		if f.Index == nil && f.SpansRestore(entry.Restores) {
			// Damage is reported when the replay gets there.
			if f.Index, err = f.ReadIndex(ctx, r.bucket); err != nil && !segment.IsDamage(err) {
				return err
			}
		}
	}
	found = slices.DeleteFunc(found, func(f *inventory.Found) bool { return f.Retired(entry.Restores) })
	p.pieces = inventory.Cover(found, entry.LogStart)
	if !p.announced {
		p.Start = entry.LogStart
		p.End = inventory.End(p.pieces, max(entry.LogStart, r.listing.tieredEnds[p.Partition]))
		return nil
	}
	if !p.done && p.next < entry.LogStart {
		if p.seeking {
			p.deleted, p.reachesBack = entry.LogStart, false
		} else {
			p.fail(p.next, entry.LogStart, errors.New("they were deleted during the replay"))
		}
	}
	p.next = max(p.next, entry.LogStart)
	return nil
}

// readEnds learns from each new partition's last index when it was written and which transactions are open. It reports
// whether such an index has just been deleted.
func (r *Replay) readEnds(ctx context.Context) (deleted bool, err error) {
	lastIndex := func(ctx context.Context, p *partition) (*segment.Index, error) {
		if len(p.pieces) == 0 {
			return nil, nil
		}
		return p.pieces[len(p.pieces)-1].ReadIndex(ctx, r.bucket)
	}
	fresh := slices.DeleteFunc(slices.Clone(r.members()), func(p *partition) bool { return p.announced })
	for got := range inflight.Map(ctx, indexesInFlight, slices.Values(fresh), lastIndex) {
		if got.Err != nil && !segment.IsDamage(got.Err) {
			return false, got.Err
		}
		deleted = deleted || errors.Is(got.Err, bucket.ErrNotFound)
		p := got.In
		if p.StableEnd = p.End; got.Out != nil {
			p.WrittenAt = time.UnixMilli(got.Out.WrittenAt).UTC()
			for _, open := range got.Out.Open {
				p.StableEnd = max(p.Start, min(p.StableEnd, open.FirstOffset))
			}
		}
	}
	return deleted, nil
}

// announce fixes the offsets to replay in the group's new partitions, and tells the caller what has been found.
func (r *Replay) announce(unreadable []inventory.Unreadable) {
	for _, p := range r.members() {
		if p.announced {
			continue
		}
		end := r.end(p)
		p.first = max(r.options.From.offset(0, end), p.Start)
		p.stop = max(r.options.Until.offset(end, end), p.Start)
		p.announced = true
		r.rewind(p)
		if r.options.OnReach != nil {
			r.options.OnReach(p.Reach)
		}
	}
	for _, u := range unreadable {
		if !r.unreadable[u.Object] && r.options.OnUnreadable != nil {
			r.options.OnUnreadable(u)
		}
		r.unreadable[u.Object] = true
	}
}
