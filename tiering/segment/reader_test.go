package segment

import (
	"context"
	"errors"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

func (s stored) change(t *testing.T, key string, edit func([]byte) []byte) {
	changed := edit(must.Get(s.bucket.Get(t.Context(), key))(t))
	must.Succeed(t, s.bucket.Put(t.Context(), key, bucket.BytesBody(changed)))
}

func flipLast(data []byte) []byte { data[len(data)-1] ^= 1; return data }

func dropLast(data []byte) []byte { return data[:len(data)-1] }

func TestEachSegmentOfAPackIsReadWithOneGetForItsIndexAndOneForItsBlock(t *testing.T) {
	s := mustStore(t, 3)
	for i, row := range s.rows {
		x := must.Get(ReadIndex(t.Context(), s.bucket, row))(t)
		must.Equal(t, "header", s.indexes[i].Header, x.Header)
		must.Equal(t, "batch", []byte(s.batches[i]), must.Get(ReadBlock(t.Context(), s.bucket, row, x.Blocks[0]))(t))
	}
	must.Equal(t, "GETs", 2*len(s.rows), s.bucket.Count(buckettest.Read))
}

func TestReadIndexesFindsTheRowsBeforeAnyDamage(t *testing.T) {
	s := mustStore(t, 3)
	expect := func(rows int, want error) {
		t.Helper()
		found, err := ReadIndexes(t.Context(), s.bucket, s.object.Key)
		if len(found) != rows || !errors.Is(err, want) {
			t.Fatalf("%d segments and %v, want %d and %v", len(found), err, rows, want)
		}
		for i, segment := range found {
			must.Equal(t, "row", s.rows[i], segment.Row)
		}
	}
	expect(3, nil)
	s.change(t, s.object.IndexKey, flipLast)
	expect(2, ErrBadIndex)
	s.change(t, s.object.IndexKey, func([]byte) []byte { return nil })
	expect(0, ErrBadIndex)
}

func TestReadsTellDamageFromOtherFailures(t *testing.T) {
	outage := errors.New("the bucket is down")
	for name, c := range map[string]struct {
		spoil  func(*testing.T, stored)
		want   error
		damage bool
	}{
		"a flipped batch": {
			func(t *testing.T, s stored) { s.change(t, s.object.Key, flipLast) }, record.ErrCorrupt, true,
		},
		"a short object": {
			func(t *testing.T, s stored) { s.change(t, s.object.Key, dropLast) }, bucket.ErrShort, true,
		},
		"a flipped index": {
			func(t *testing.T, s stored) { s.change(t, s.object.IndexKey, flipLast) }, ErrBadIndex, true,
		},
		"another's index": {func(_ *testing.T, s stored) { s.rows[0].End++ }, ErrWrongIndex, true},
		"a missing object": {
			func(_ *testing.T, s stored) { s.rows[0].ObjectKey = "gone.log" }, bucket.ErrNotFound, true,
		},
		"other offsets": {func(t *testing.T, s stored) {
			s.change(t, s.object.Key, func(data []byte) []byte { return at(11, data) })
		}, record.ErrCorrupt, true},
		"a later release's index": {func(t *testing.T, s stored) {
			s.change(t, s.object.IndexKey, func(data []byte) []byte { data[len(indexMagic)]++; return flipLast(data) })
		}, ErrNewerIndex, false},
		"an outage": {func(_ *testing.T, s stored) {
			s.bucket.Before(func(context.Context, buckettest.Call) error { return outage })
		}, outage, false},
	} {
		s := mustStore(t, 1)
		c.spoil(t, s)
		x, err := ReadIndex(t.Context(), s.bucket, s.rows[0])
		if err == nil {
			_, err = ReadBlock(t.Context(), s.bucket, s.rows[0], x.Blocks[0])
		}
		if !errors.Is(err, c.want) || IsDamage(err) != c.damage {
			t.Errorf("%s: got %v, which is damage: %v", name, err, IsDamage(err))
		}
	}
}

func TestOnlyARewrittenSegmentMayLackOffsets(t *testing.T) {
	s := mustStore(t, 1)
	row, block := s.rows[0], s.indexes[0].Blocks[0]
	block.End++
	_, err := VerifyBlock(row, block, s.batches[0])
	must.Equal(t, "a hole at generation 0 is corrupt", true, errors.Is(err, record.ErrCorrupt))
	row.Generation = 1
	must.Get(VerifyBlock(row, block, s.batches[0]))(t)
}
