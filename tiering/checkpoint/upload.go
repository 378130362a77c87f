package checkpoint

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A segment of at least this size gets an object of its own. Smaller ones share packs of up to packBytes.
	ownObjectBytes = 16 << 20
	packBytes      = 64 << 20
	parallelPuts   = 4
)

// groupByObject divides the segments among data objects.
func groupByObject(segments []*Segment) [][]*Segment {
	var groups [][]*Segment
	pack, packed := -1, int64(0)
	for _, s := range segments {
		if s.Size >= ownObjectBytes {
			groups = append(groups, []*Segment{s})
			continue
		}
		if pack < 0 || packed+s.Size > packBytes {
			pack, packed = len(groups), 0
			groups = append(groups, nil)
		}
		groups[pack] = append(groups[pack], s)
		packed += s.Size
	}
	return groups
}

// upload puts the segments and their indexes in the bucket. If any PUT fails, it queues all the objects for deletion.
func (w *Writer) upload(ctx context.Context, segments []*Segment) ([]model.Object, error) {
	groups := groupByObject(segments)
	objects := make([]model.Object, len(groups))
	g, putCtx := errgroup.WithContext(ctx)
	g.SetLimit(parallelPuts)
	for i, group := range groups {
		g.Go(func() (err error) {
			objects[i], err = w.uploadObject(putCtx, group)
			return err
		})
	}
	err := g.Wait()
	objects = slices.DeleteFunc(objects, func(o model.Object) bool { return o.Key == "" })
	if err != nil {
		w.Garbage.AbandonObjects(ctx, objects...)
	}
	return objects, err
}

// uploadObject verifies the segments, and streams those that pass from the hot files into one data object. The object
// that it returns has no key if no PUT was begun.
func (w *Writer) uploadObject(ctx context.Context, segments []*Segment) (model.Object, error) {
	var data hot.Joined
	var checksum uint32
	var indexes []*segment.Index
	for _, s := range segments {
		extended, err := verify(ctx, s.Extents, checksum)
		if errors.Is(err, hot.ErrDamaged) || errors.Is(err, hot.ErrEvicted) {
			s.Rejected = err
			continue
		}
		if err != nil {
			return model.Object{}, err
		}
		checksum = extended
		indexes = append(indexes, s.index(data.Size()))
		data.Add(s.Extents)
	}
	if len(indexes) == 0 {
		return model.Object{}, nil
	}
	// The upload reads the files again. It carries the checksum of the verified bytes, so any damage since fails it.
	body := bucket.Body{ReaderAt: &data, Size: data.Size(), CRC32C: checksum}
	object, rows, err := w.Segments.Write(ctx, body, indexes...)
	if err != nil {
		return object, err
	}
	for i, s := range accepted(segments) {
		rows[i].Partition = s.Row.Partition
		s.Row.Segment = rows[i]
	}
	return object, nil
}

// verify checks the CRCs and offsets of consecutive extents, a block at a time. It returns checksum extended over them.
func verify(ctx context.Context, extents []hot.Extent, checksum uint32) (uint32, error) {
	for len(extents) > 0 && ctx.Err() == nil {
		n, size := 1, extents[0].Size
		for ; n < len(extents) && size+extents[n].Size <= segment.BlockBytes; n++ {
			size += extents[n].Size
		}
		data := bufpool.Get(int(size))
		err := hot.Read(extents[:n], data)
		checksum = crc32.Update(checksum, segment.Castagnoli, data)
		bufpool.Put(data)
		if err != nil {
			return 0, err
		}
		extents = extents[n:]
	}
	return checksum, ctx.Err()
}

// index builds the segment's index, given the position at which the segment begins in its data object.
func (s *Segment) index(position int64) *segment.Index {
	x := segment.NewIndex(segment.Header{
		Topic: s.Topic, Partition: s.Index, LeaderEpoch: s.Row.Epoch,
		Base: s.Extents[0].Base, Position: position, WrittenAt: s.ClosedAt.UnixMilli(),
	})
	for _, e := range s.Extents {
		x.Extend(e.End, e.Size, e.MaxTimestamp)
	}
	x.Aborts, x.Open = s.Row.Aborts, s.Open
	return x
}
