package checkpoint

import (
	"context"
	"errors"
	"slices"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// upload verifies the segments, and streams those that pass from the hot files into one data object. It returns those,
// with their rows filled in. If a PUT fails, it queues the object for deletion. It calls reading before each read.
func (w *Writer) upload(
	ctx context.Context, segments []*Segment, reading func(bytes int),
) (model.Object, []*Segment, error) {
	data := &watchedExtents{reading: reading}
	var checksum uint32
	var indexes []*segment.Index
	var intact []*Segment
	segments, err := w.loadAll(ctx, segments)
	if err != nil {
		return model.Object{}, nil, err
	}
	for _, s := range segments {
		extended, err := w.verify(ctx, s, checksum, reading)
		if errors.Is(err, hot.ErrDamaged) || errors.Is(err, hot.ErrEvicted) {
			s.Rejected(err)
			continue
		}
		if err != nil {
			return model.Object{}, nil, err
		}
		checksum, intact, indexes = extended, append(intact, s), append(indexes, s.index(data.Size()))
		data.Add(s.Extents)
	}
	if len(intact) == 0 {
		return model.Object{}, nil, nil
	}
	// A store wants the checksum ahead of the body, so the upload reads the files again. Any damage since fails it.
	body := bucket.Body{ReaderAt: data, Size: data.Size(), CRC32C: checksum}
	object, rows, err := w.Segments.Write(ctx, body, indexes...)
	if err != nil {
		w.BucketState.Failed(err)
		w.Garbage.AbandonObjects(ctx, object)
		return model.Object{}, nil, err
	}
	w.BucketState.Worked()
	for i, s := range intact {
		rows[i].Partition = s.Row.Partition
		s.Row.Segment = rows[i]
	}
	return object, intact, nil
}

// watchedExtents is the body of an upload, which reports each read.
type watchedExtents struct {
	hot.Joined
	reading func(bytes int)
}

func (e *watchedExtents) ReadAt(into []byte, position int64) (int, error) {
	e.reading(len(into))
	return e.Joined.ReadAt(into, position)
}

// loadAll fetches the bytes that earlier leaders have left in the journal, and returns the segments that have all of
// theirs. It rejects those whose bytes are damaged, or in journal buckets that are out of reach. Those may be gone for
// good, and to wait for them would fill the backlog and so stop every partition.
func (w *Writer) loadAll(ctx context.Context, segments []*Segment) (loaded []*Segment, _ error) {
	var outOfReach error
	for _, s := range segments {
		// Each attempt may take a whole timeout, so after one failure the rest is left to the partitions' rebuilds.
		if outOfReach != nil && slices.ContainsFunc(s.Extents, func(e hot.Extent) bool { return !e.Loaded() }) {
			s.Rejected(outOfReach)
			continue
		}
		switch err := w.load(ctx, s); {
		case err == nil:
			loaded = append(loaded, s)
		case errors.Is(err, bucket.ErrCopiesOutOfReach):
			outOfReach = err
			s.Rejected(err)
		case errors.Is(err, hot.ErrDamaged), errors.Is(err, hot.ErrEvicted):
			s.Rejected(err)
		default:
			w.BucketState.Failed(err)
			return nil, err
		}
	}
	return loaded, nil
}

func (w *Writer) load(ctx context.Context, s *Segment) error {
	const extentsPerStep = 64
	for extents := range slices.Chunk(s.Extents, extentsPerStep) {
		if err := hot.Load(ctx, extents); err != nil {
			return err
		}
		w.Progress.note()
	}
	return nil
}

// verify checks the CRCs and offsets of a segment, a block at a time, and notes its first timestamp. It returns
// checksum extended over the segment.
func (w *Writer) verify(ctx context.Context, s *Segment, checksum uint32, reading func(bytes int)) (uint32, error) {
	w.verifying.Lock()
	defer w.verifying.Unlock()
	s.Row.FirstTimestamp = model.UnknownTimestamp
	for extents := s.Extents; len(extents) > 0 && ctx.Err() == nil; {
		n, size := 1, extents[0].Size
		for ; n < len(extents) && size+extents[n].Size <= segment.BlockBytes; n++ {
			size += extents[n].Size
		}
		reading(int(size))
		data := bufpool.Get(int(size))
		if err := hot.Read(extents[:n], data); err != nil {
			return 0, err
		}
		for batch := range record.Batches(data) {
			checksum = batch.ExtendCRC(checksum)
			if s.Row.FirstTimestamp == model.UnknownTimestamp && !batch.IsControl() {
				s.Row.FirstTimestamp = segment.FirstTimestamp(batch, s.ClosedAt.UnixMilli())
			}
		}
		bufpool.Put(data)
		extents = extents[n:]
	}
	return checksum, ctx.Err()
}

// index builds the segment's index, given the position at which the segment begins in its data object.
func (s *Segment) index(position int64) *segment.Index {
	x := segment.NewIndex(segment.Header{
		Topic: s.Topic, Partition: s.Index, LeaderEpoch: s.Row.Epoch,
		Base: s.Extents[0].Start(), Position: position, WrittenAt: s.ClosedAt.UnixMilli(),
	})
	for _, e := range s.Extents {
		x.Extend(e.End, e.Size, e.MaxTimestamp)
		if e.Gap > 0 {
			x.Generation = 1 // A reader takes a missing offset for damage in generation 0.
		}
	}
	x.Aborts, x.Open = s.Row.Aborts, s.Open
	return x
}
