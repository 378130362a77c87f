package inventory

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

// write stores a segment under a new session, in batches of two records. It lacks the records at the removed offsets.
func write(t *testing.T, b bucket.Bucket, base, end int64, generation int32, removed ...int64) model.Object {
	var data bytes.Buffer
	builder := segment.NewBuilder(&data, segment.Header{Partition: 3, Base: base, Generation: generation}, nil, nil)
	for offset := base; offset < end; offset += 2 {
		batch := recordtest.Build(recordtest.Spec{}, recordtest.Item{}, recordtest.Item{})
		batch.Assign(offset, 0)
		kept := must.Get(batch.Filter(func(r record.Record) bool { return !slices.Contains(removed, r.Offset) }))(t)
		if kept != nil {
			must.Succeed(t, builder.Add(kept))
		}
	}
	builder.Finish(end, false)
	writer := segment.Writer{Bucket: b, Keys: segment.NewKeys(uuid.New())}
	object, _, err := writer.Write(t.Context(), bucket.BytesBody(data.Bytes()), builder.Index)
	return must.Get(object, err)(t)
}

func put(t *testing.T, b bucket.Bucket, key string, data []byte) {
	must.Succeed(t, b.Put(t.Context(), key, bucket.BytesBody(data)))
}

func list(t *testing.T, b bucket.Bucket) []bucket.Object {
	return must.Get(List(t.Context(), b, segment.SegmentsFolder))(t)
}

// describeAll returns the segments of objects, without their blocks.
func describeAll(t *testing.T, b bucket.Bucket, objects []bucket.Object) (found []*Found, _ []Unreadable, _ error) {
	missed, err := Describe(t.Context(), b, objects, nil, func(f *Found) {
		f.Index.Blocks = nil
		found = append(found, f)
	})
	return found, missed.Unreadable, err
}

// Race: a segment is merged into a new pack and deleted, after the packs are listed and before its own folder is.
func TestListWithPacksFindsAPackThatIsWrittenMeanwhile(t *testing.T) {
	b := buckettest.Wrap(buckettest.New(t))
	merged := write(t, b, 0, 2, 0)
	pack := segment.NewKeys(uuid.New()).Pack(time.Now())
	b.Before(func(ctx context.Context, call buckettest.Call) error {
		if call != (buckettest.Call{Op: buckettest.List, Key: segment.SegmentsFolder}) {
			return nil
		}
		put(t, b, pack, []byte("data"))
		put(t, b, segment.IndexKey(pack), []byte("index"))
		return b.Delete(ctx, []string{merged.Key, merged.IndexKey})
	})
	packs, own, err := ListWithPacks(t.Context(), b, segment.SegmentsFolder)
	if err != nil || len(own) != 0 || len(packs) != 1 || packs[0].Key != pack {
		t.Errorf("listed %v and %v, %v", packs, own, err)
	}
}

func TestListLeavesOutObjectsThatLackTheirOtherHalf(t *testing.T) {
	b := buckettest.New(t)
	noData, whole, noIndex := write(t, b, 0, 2, 0), write(t, b, 2, 4, 0), write(t, b, 4, 6, 0)
	must.Succeed(t, b.Delete(t.Context(), []string{noData.Key, noIndex.IndexKey}))
	objects := list(t, b)
	if len(objects) != 1 || objects[0].Key != whole.Key {
		t.Errorf("listed %v, want only %s", objects, whole.Key)
	}
}

func TestDescribeReportsDamageAndSkipsWhatWasDeleted(t *testing.T) {
	b := buckettest.Wrap(buckettest.New(t))
	good, badIndex := write(t, b, 0, 2, 0), write(t, b, 2, 4, 0)
	shortData, deleted := write(t, b, 4, 6, 0), write(t, b, 6, 8, 0)
	put(t, b, badIndex.IndexKey, []byte("not an index"))
	put(t, b, shortData.Key, []byte("x"))
	objects := list(t, b)
	must.Succeed(t, b.Delete(t.Context(), []string{deleted.IndexKey}))

	found, unreadable, err := describeAll(t, b, objects)
	if err != nil || len(found) != 1 || len(unreadable) != 2 {
		t.Fatalf("found %v, unreadable %v, error %v", found, unreadable, err)
	}
	must.Equal(t, "found", good.Key, found[0].ObjectKey)
	must.Equal(t, "place", Place{Partition: 3}, found[0].Place)
	must.Equal(
		t,
		"unreadable",
		[]string{badIndex.Key, shortData.Key},
		[]string{unreadable[0].Object, unreadable[1].Object},
	)

	outage := errors.New("the bucket is down")
	b.Before(func(context.Context, buckettest.Call) error { return outage })
	_, _, err = describeAll(t, b, objects)
	must.Equal(t, "an outage is an error, and not damage", true, errors.Is(err, outage))
}

func TestAnIndexMustAgreeWithTheKeyOfItsObject(t *testing.T) {
	b := buckettest.New(t)
	first, second := write(t, b, 0, 2, 1), write(t, b, 2, 4, 0)
	f, ok := FromKey(list(t, b)[0])
	must.Equal(t, "row", model.Segment{End: 2, Generation: 1, ObjectKey: first.Key}, f.Segment)
	must.Equal(t, "the key is a segment's", true, ok)
	must.Equal(t, "blocks", 1, len(must.Get(f.ReadIndex(t.Context(), b))(t).Blocks))

	put(t, b, first.IndexKey, must.Get(b.Get(t.Context(), second.IndexKey))(t))
	_, err := f.ReadIndex(t.Context(), b)
	must.Equal(t, "another segment's index is refused", true, errors.Is(err, segment.ErrWrongIndex))
}

func TestAnIndexThatIsReadAgainMustBeOfTheSamePartition(t *testing.T) {
	b := buckettest.New(t)
	object := write(t, b, 0, 2, 0)
	found, _, err := describeAll(t, b, list(t, b))
	must.Succeed(t, err)
	x := must.Get(found[0].ReadIndex(t.Context(), b))(t)
	x.Partition++
	put(t, b, object.IndexKey, x.AppendTo(nil))
	_, err = found[0].ReadIndex(t.Context(), b)
	must.Equal(t, "another partition's index is refused", true, errors.Is(err, segment.ErrWrongIndex))
}

// readLog returns the offsets of the records in the bucket's log, and whether a piece had records to leave out.
func readLog(t *testing.T, b bucket.Bucket) (offsets []int64, removedRecords bool) {
	found, _, err := describeAll(t, b, list(t, b))
	must.Succeed(t, err)
	for _, piece := range Cover(found, 0) {
		opened := must.Get(piece.Open(t.Context(), b))(t)
		for _, block := range opened.Blocks() {
			contents := must.Get(opened.Read(t.Context(), block))(t)
			removedRecords = removedRecords || contents.RemovedRecords
			for _, batch := range contents.Batches {
				must.Succeed(
					t,
					batch.Each(func(r record.Record) bool { offsets = append(offsets, r.Offset); return true }),
				)
			}
		}
	}
	return offsets, removedRecords
}

func TestOverlappingSegmentsGiveEachRecordOnce(t *testing.T) {
	b := buckettest.New(t)
	write(t, b, 0, 6, 0)
	write(t, b, 4, 8, 0)
	write(t, b, 2, 4, 1, 2)
	offsets, removedRecords := readLog(t, b)
	must.Equal(t, "offsets", []int64{0, 1, 3, 4, 5, 6, 7}, offsets)
	must.Equal(t, "records were left out of a piece", false, removedRecords)
}

// Race: a rewrite that was never recorded outranks the later one that removed a value, and brings the value back.
func TestARecordThatAnyCompactionRemovedStaysRemoved(t *testing.T) {
	b := buckettest.New(t)
	write(t, b, 0, 8, 2, 0)
	write(t, b, 2, 6, 1, 2, 3, 5)
	offsets, removedRecords := readLog(t, b)
	must.Equal(t, "offsets", []int64{1, 4, 6, 7}, offsets)
	must.Equal(t, "records were left out of a piece", true, removedRecords)
}
