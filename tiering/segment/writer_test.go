package segment

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

func at(offset int64, batch record.Batch) record.Batch {
	batch.Assign(offset, 0)
	return batch
}

// stored is a data object with a segment for each partition from 0 on. Each segment has one batch, at offsets 10 and
// 11.
type stored struct {
	bucket  *buckettest.Faulty
	object  model.Object
	rows    []model.Segment
	indexes []*Index
	batches []record.Batch
}

func store(t *testing.T, b *buckettest.Faulty, partitions int32) (stored, error) {
	s := stored{bucket: b}
	var data []byte
	for partition := range partitions {
		batch := at(10, recordtest.Values("a", strings.Repeat("b", int(partition))))
		x := NewIndex(Header{Topic: model.TopicID{7}, Partition: partition, Base: 10, Position: int64(len(data))})
		x.Extend(batch.EndOffset(), int64(len(batch)), batch.MaxTimestamp())
		data = append(data, batch...)
		s.indexes, s.batches = append(s.indexes, x), append(s.batches, batch)
	}
	var err error
	s.object, s.rows, err = Writer{b, NewKeys(uuid.New())}.Write(t.Context(), bucket.BytesBody(data), s.indexes...)
	return s, err
}

func mustStore(t *testing.T, partitions int32) stored {
	return must.Get(store(t, buckettest.Wrap(buckettest.New(t)), partitions))(t)
}

func TestWritePutsTheDataAndThenItsIndex(t *testing.T) {
	for partitions, folder := range map[int32]string{1: PartitionFolder(model.TopicID{7}, 0), 3: PacksFolder} {
		s := mustStore(t, partitions)
		must.Equal(t, "the key is in "+folder, true, strings.HasPrefix(s.object.Key, folder))
		want := []buckettest.Call{{Op: buckettest.Put, Key: s.object.Key}, {Op: buckettest.Put, Key: s.object.IndexKey}}
		must.Equal(t, "calls", want, s.bucket.Calls())
		data := must.Get(s.bucket.Get(t.Context(), s.object.Key))(t)
		must.Equal(t, "data", []byte(slices.Concat(s.batches...)), data)
		must.Equal(t, "size", int64(len(data)), s.object.Size)
	}
}

func TestAFailedWriteNamesItsObjectAndPutsNoIndex(t *testing.T) {
	b, lost := buckettest.Wrap(buckettest.New(t)), errors.New("the reply was lost")
	b.After(func(context.Context, buckettest.Call) error { return lost })
	s, err := store(t, b, 1)
	must.Equal(t, "the error is passed on", true, errors.Is(err, lost))
	must.Equal(t, "calls", []buckettest.Call{{Op: buckettest.Put, Key: s.object.Key}}, b.Calls())
	must.Equal(t, "index key", IndexKey(s.object.Key), s.object.IndexKey)
}

func TestAKeySaysWhatItsObjectHoldsAndWhoWroteIt(t *testing.T) {
	session := uuid.New()
	want := Header{Topic: model.TopicID{7}, Partition: 12, Generation: 3, Base: 1 << 40, End: 1<<40 + 5}
	key := NewKeys(session).Segment(want)
	got, ok := ParseKey(key)
	writer, ours := WriterOf(IndexKey(key))
	if !ok || got != want || !ours || writer != session {
		t.Errorf("%q holds %+v (%v), and is by %s (%v)", key, got, ok, writer, ours)
	}
	if _, ok := ParseKey(SegmentsFolder + "notes.txt"); ok {
		t.Error("a foreign key was parsed")
	}
}

func TestABuilderKeepsOnlyTheAbortsWhoseMarkersItHolds(t *testing.T) {
	aborts := []model.Abort{{ProducerID: 1, FirstOffset: 4, MarkerOffset: 11}, {ProducerID: 2, MarkerOffset: 12}}
	batches := []record.Batch{at(10, recordtest.Values("a")), at(12, record.Marker(2, 0, false, 1))}
	for removedRecords, generation := range map[bool]int32{false: 2, true: 3} {
		var data bytes.Buffer
		b := NewBuilder(&data, Header{Generation: 2, Base: 10, End: 99, Position: 99, Size: 99}, aborts, nil)
		for _, batch := range batches {
			must.Succeed(t, b.Add(batch))
		}
		must.Equal(t, "dropped aborts", []int64{11}, b.Finish(20, removedRecords))
		x, _, err := DecodeIndex(b.Index.AppendTo(nil))
		must.Succeed(t, err)
		must.Equal(t, "header", Header{Generation: generation, Base: 10, End: 20, Size: int64(data.Len())}, x.Header)
		must.Equal(t, "aborts", aborts[1:], x.Aborts)
		must.Equal(t, "data", []byte(slices.Concat(batches...)), data.Bytes())
	}
}
