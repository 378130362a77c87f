package tiering

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

// usualBatchLimit is about the default of max.message.bytes.
const usualBatchLimit = 1 << 20

// Plan is what a leader tells a broker in another zone, so that it can serve one read of a partition from the bucket.
// A leader makes it from a Draft, and the other broker passes it to Log.ReadJournal or Log.ReadSegments.
type Plan struct {
	Bounds
	// Parts hold the next batches, in order. The first may begin below the reader's offset, and the last may reach
	// beyond what the reader may see.
	Parts []Part
	// TieredEnd is 0 unless the reader's offset is in a segment. There are then no parts, and the segments below this
	// offset are to be read. TieredAborts says that Postgres may have aborts for them.
	TieredEnd    int64
	TieredAborts bool
	// Aborts are the other aborted transactions that may overlap what is read. Only CommittedOnly fills them in.
	Aborts []model.Abort
}

// Part is either some whole batches, or a pointer to them.
type Part struct {
	Batches []byte
	journal.Pointer
}

// Available returns about how many bytes the plan has for a reader at that offset, or InBucket if they are in segments.
func (p *Plan) Available(offset int64) (bytes int64) {
	if p.TieredEnd > 0 {
		return InBucket
	}
	for _, part := range p.Parts {
		bytes += int64(len(part.Batches))
		if part.Object != nil {
			bytes += max(1, part.Size*(part.End-max(part.Base, offset))/(part.End-part.Base))
		}
	}
	return min(bytes, InBucket-1)
}

// Held returns about the most memory that a read of up to maxBytes takes. Its first batch may be all of the first part.
func (p *Plan) Held(maxBytes int64) (bytes int64) {
	for _, part := range p.Parts {
		bytes += part.Size
	}
	return min(bytes, max(maxBytes, min(p.Parts[0].Size, usualBatchLimit)))
}

// Draft is a plan in the making. All that it says is as of one moment. Call Cut, then Plan, and last Release.
type Draft struct {
	partition *Partition
	at        Position
	s         snapshot
	// withBytes says that the plan is to have the batches themselves, wherever they were committed.
	withBytes bool
	// The plan may cover s.extents[from:to].
	from, to int
	maxBytes int64
	// next is the offset after what the plan covers, and buffers hold its batches.
	next    int64
	buffers [][]byte
}

// Draft begins a plan of up to maxBytes. With withBytes, it has no pointers, and refers to segments only if the batches
// have left this broker. That is for a broker that has failed to read the bucket.
func (p *Partition) Draft(at Position, maxBytes int64, withBytes bool) (*Draft, error) {
	s, err := p.snapshotAt(at.Offset)
	if err != nil {
		return nil, err
	}
	d := &Draft{partition: p, at: at, s: s, maxBytes: maxBytes, next: at.Offset}
	limit := s.limitOf(at)
	// Below the tiered end, the journal's objects may be gone, and key compaction has not touched them.
	if at.Offset < limit && (at.Offset >= s.tieredEnd || withBytes && s.hotBetween(at.Offset, limit) != nil) {
		d.withBytes = withBytes
		d.from = sort.Search(len(s.extents), func(i int) bool { return s.extents[i].End > at.Offset })
		d.to = sort.Search(len(s.extents), func(i int) bool { return s.extents[i].Base >= limit })
	}
	return d, nil
}

// sendsBytes reports whether the plan would have the extent's batches, and not a pointer.
func (d *Draft) sendsBytes(i int) bool { return d.withBytes || d.s.extents[i].Origin.Object == nil }

// counted returns what an extent takes of the plan's size. Almost all of the first may lie below the offset.
func (d *Draft) counted(i int) int64 {
	if e := d.s.extents[i]; e.Base >= d.at.Offset {
		return e.Size
	}
	return 0
}

// Cut limits the plan to about maxBytes of batches, of which it is to hold about maxSent itself. It returns what it
// takes of each. Only the first plan of a fetch has a batch whatever the limits.
func (d *Draft) Cut(maxBytes, maxSent int64, first bool) (bytes, sent int64) {
	d.maxBytes = min(d.maxBytes, maxBytes)
	i, counted := d.from, int64(0)
	for ; i < d.to; i++ {
		full := counted >= d.maxBytes || d.sendsBytes(i) && sent >= maxSent
		if full && (!first || i > d.from) {
			break
		}
		bytes, counted = bytes+d.s.extents[i].Size, counted+d.counted(i)
		if d.sendsBytes(i) {
			sent += d.s.extents[i].Size
		}
	}
	d.to, d.maxBytes = i, min(d.maxBytes, bytes)
	return d.maxBytes, sent
}

// HasBatches reports whether the plan will have parts.
func (d *Draft) HasBatches() bool { return d.from < d.to }

// MustLoad reports whether Plan will have to wait for Postgres or the bucket, as it may after a takeover.
func (d *Draft) MustLoad() bool {
	return d.HasBatches() && d.sendsBytes(d.from) && !d.s.extents[d.from].Loaded()
}

// Plan reads the batches that the plan is to hold, and returns it. It waits only for the first of them, and never for
// the bytes behind a pointer. After an error, the plan has only its bounds.
func (d *Draft) Plan(ctx context.Context) (Plan, error) {
	plan, limit := Plan{Bounds: d.s.Bounds}, d.s.limitOf(d.at)
	var end int64
	switch {
	case d.withBytes && d.HasBatches():
		return d.planWithBytes(ctx)
	case d.HasBatches():
		var err error
		if plan.Parts, err = d.parts(ctx, limit); errors.Is(err, hot.ErrEvicted) {
			// Since the snapshot, the batches have been checkpointed. The next plan says so.
			return plan, nil
		} else if err != nil {
			return plan, d.partition.readFailed(ctx, err)
		}
		end = min(limit, d.next)
	case !d.withBytes && d.at.Offset < min(limit, d.s.tieredEnd):
		plan.TieredEnd, plan.TieredAborts = d.s.tieredEnd, d.s.hasTieredAborts
		end = min(limit, d.s.tieredEnd)
	default:
		return plan, nil
	}
	if d.at.CommittedOnly {
		plan.Aborts = d.s.addHotAborts(nil, d.at.Offset, end)
	}
	return plan, nil
}

func (d *Draft) parts(ctx context.Context, limit int64) (parts []Part, err error) {
	extents, left := d.s.extents, d.maxBytes
	for i := d.from; i < d.to; {
		if !d.sendsBytes(i) {
			pointer, after := journal.PointerAt(extents, i)
			parts, d.next = append(parts, Part{Pointer: pointer}), pointer.End
			for ; i < after; i++ {
				left -= d.counted(i)
			}
			continue
		}
		if len(parts) > 0 && (left <= 0 || !extents[i].Loaded()) {
			break
		}
		first := i
		for i < d.to && d.sendsBytes(i) {
			i++
		}
		var read Batches
		next, err := read.readHot(ctx, extents[first:i], d.next, limit, int(left))
		if err != nil {
			return nil, err
		}
		parts, d.buffers = append(parts, Part{Batches: read.Chunks[0]}), append(d.buffers, read.buffer)
		if d.next, left = next, left-int64(read.Size()); next < extents[i-1].End {
			break
		}
	}
	return parts, nil
}

func (d *Draft) planWithBytes(ctx context.Context) (Plan, error) {
	read, err := d.partition.Read(ctx, d.at, int(d.maxBytes))
	defer read.Release()
	if err != nil {
		return Plan{Bounds: d.s.Bounds}, err
	}
	plan := Plan{Bounds: read.Bounds, Aborts: read.Aborts}
	if len(read.Chunks) > 0 {
		plan.Parts = []Part{{Batches: slices.Concat(read.Chunks...)}}
	}
	return plan, nil
}

// Release gives back the memory of the plan's batches, which must not be used afterwards.
func (d *Draft) Release() {
	for _, buffer := range d.buffers {
		bufpool.Put(buffer)
	}
	d.buffers = nil
}

// Next returns the offset at which the reader will be once it has all that the plan covers.
func (d *Draft) Next() int64 { return d.next }
