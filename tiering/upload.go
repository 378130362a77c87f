package tiering

import (
	"context"
	"errors"
	"hash/crc32"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A segment of this size gets an object of its own; smaller ones are packed.
	ownObjectBytes = 16 << 20
	packBytes      = 64 << 20
	parallelPuts   = 4
	garbageTimeout = 5 * time.Second
)

// parcel is the cuts that share a data object.
type parcel struct {
	cuts   []*cut
	object model.Object
}

func parcelsOf(cuts []*cut) []*parcel {
	var parcels []*parcel
	var pack *parcel
	var packed int64
	for _, c := range cuts {
		if c.size >= ownObjectBytes {
			parcels = append(parcels, &parcel{cuts: []*cut{c}})
			continue
		}
		if pack == nil || packed+c.size > packBytes {
			pack, packed = &parcel{}, 0
			parcels = append(parcels, pack)
		}
		pack.cuts, packed = append(pack.cuts, c), packed+c.size
	}
	return parcels
}

// upload puts the cuts and their indexes in the bucket, and returns those that
// passed verification.
func (l *Log) upload(ctx context.Context, cuts []*cut) (objects []model.Object, uploaded []*cut, err error) {
	parcels := parcelsOf(cuts)
	g, putCtx := errgroup.WithContext(ctx)
	g.SetLimit(parallelPuts)
	for _, p := range parcels {
		g.Go(func() error { return l.uploadParcel(putCtx, p) })
	}
	err = g.Wait()
	var keys []string
	for _, p := range parcels {
		if p.object.Key != "" {
			objects, uploaded = append(objects, p.object), append(uploaded, p.cuts...)
			keys = append(keys, p.object.Key, p.object.IndexKey)
		}
	}
	if err != nil {
		l.bucketState.Failed(err)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), garbageTimeout)
		defer cancel()
		// If this fails too, the orphan sweep finds them.
		_ = l.config.Garbage.QueueGarbage(ctx, keys)
		return nil, nil, err
	}
	l.bucketState.Worked()
	return objects, uploaded, nil
}

func (l *Log) uploadParcel(ctx context.Context, p *parcel) error {
	var (
		body     hot.Joined
		checksum uint32
		indexes  []*segment.Index
		verified []*cut
	)
	for _, c := range p.cuts {
		extents := bareExtents(c.extents)
		extended, err := verify(ctx, extents, checksum)
		if errors.Is(err, hot.ErrDamaged) || errors.Is(err, hot.ErrEvicted) {
			l.reload(c.partition, err)
			continue
		}
		if err != nil {
			return err
		}
		checksum, indexes, verified = extended, append(indexes, c.index(body.Size())), append(verified, c)
		body.Add(extents)
	}
	if p.cuts = verified; len(verified) == 0 {
		return nil
	}

	key := l.config.Keys.Segment(indexes[0].Header)
	if len(indexes) > 1 {
		key = l.config.Keys.Pack(time.Now())
	}
	var indexObject []byte
	for i, c := range verified {
		position := len(indexObject)
		indexObject = indexes[i].AppendTo(indexObject)
		c.row.Segment = indexes[i].Row(c.partition.seat.ID, key, position, len(indexObject))
	}
	p.object = model.Object{Key: key, IndexKey: segment.IndexKey(key), Size: body.Size()}
	// The checksum is of the verified bytes, so damage since then fails the PUT.
	// The index goes second: whoever finds one can count on its data.
	if err := l.config.Bucket.Put(ctx, key, bucket.Body{ReaderAt: &body, Size: body.Size(), CRC32C: checksum}); err != nil {
		return err
	}
	return l.config.Bucket.Put(ctx, p.object.IndexKey, bucket.BytesBody(indexObject))
}

// verify checks consecutive extents, and returns checksum extended over them.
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

// index describes the cut as a segment at position in its data object.
func (c *cut) index(position int64) *segment.Index {
	x := segment.NewIndex(segment.Header{
		Topic: c.partition.topicID, Partition: c.partition.index, LeaderEpoch: c.row.Epoch,
		Base: c.extents[0].Base, Position: position, WrittenAt: c.at.UnixMilli(),
	})
	for _, e := range c.extents {
		x.Extend(e.End, e.Size, e.MaxTimestamp)
	}
	x.Aborts, x.Open = c.row.Aborts, c.open
	return x
}
