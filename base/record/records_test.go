package record_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
)

const now = 1_700_000_000_000

var codecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}

func lenient() record.Rules {
	return record.Rules{
		MaxBytes: math.MaxInt32, MaxDecompressedBytes: 64 << 20,
		Now: now, MaxBeforeMs: math.MaxInt64, MaxAfterMs: math.MaxInt64,
	}
}

// sample has every kind of null and empty, times out of order, and a record larger than the decompression window.
func sample() []recordtest.Item {
	return []recordtest.Item{
		{Key: []byte("a"), Value: []byte("first"), Timestamp: now},
		{Key: []byte{}, Value: nil, Timestamp: now + 9},
		{Key: nil, Value: []byte{}, Timestamp: now - 5, Headers: []record.Header{
			{Key: "null"}, {Key: "", Value: []byte{}}, {Key: "trace", Value: []byte("7")},
		}},
		{Key: []byte("big"), Value: []byte(strings.Repeat("sediment", 40_000)), Timestamp: now + 1},
		{Key: []byte("z"), Value: []byte("last"), Timestamp: now + 2},
	}
}

// read returns copies of a batch's records, and their offsets.
func read(t testing.TB, b record.Batch) (items []recordtest.Item, offsets []int64) {
	t.Helper()
	err := b.Each(func(r record.Record) bool {
		item := recordtest.Item{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Timestamp: r.Timestamp}
		for _, h := range r.Headers() {
			item.Headers = append(item.Headers, record.Header{Key: h.Key, Value: bytes.Clone(h.Value)})
		}
		items, offsets = append(items, item), append(offsets, r.Offset)
		return true
	})
	if err != nil {
		t.Fatalf("Each: %v", err)
	}
	return items, offsets
}

func TestRecordsComeBackAsBuilt(t *testing.T) {
	for _, codec := range codecs {
		t.Run(codec.String(), func(t *testing.T) {
			b, err := record.Validate(recordtest.Build(recordtest.Spec{Codec: codec}, sample()...), lenient())
			if err != nil {
				t.Fatal(err)
			}
			b.Assign(1<<40, 3)
			items, offsets := read(t, b)
			equal(t, "records", items, sample())
			equal(t, "last offset", offsets[4], 1<<40+4)
			equal(t, "header", []int64{b.EndOffset(), int64(b.LeaderEpoch()), b.MaxTimestamp(), b.ProducerID()},
				[]int64{1<<40 + 5, 3, now + 9, -1})
			equal(t, "Verify after Assign", b.Verify(), nil)
		})
	}
}

func TestEachStopsWhenAsked(t *testing.T) {
	calls := 0
	err := recordtest.Values("a", "b", "c").Each(func(record.Record) bool { calls++; return calls < 2 })
	if err != nil || calls != 2 {
		t.Errorf("Each made %d calls and returned %v, want 2 and nil", calls, err)
	}
}

func TestFilter(t *testing.T) {
	for _, codec := range codecs {
		t.Run(codec.String(), func(t *testing.T) {
			spec := recordtest.Spec{Codec: codec, ProducerID: 7, Epoch: 2, Sequence: 10, Transactional: true}
			b := recordtest.Build(spec, sample()...)
			b.Assign(100, 4)
			original := bytes.Clone(b)

			some, err := b.Filter(func(r record.Record) bool { return r.Offset == 102 || r.Offset == 103 })
			if err != nil {
				t.Fatal(err)
			}
			items, offsets := read(t, some)
			equal(t, "records", items, sample()[2:4])
			equal(t, "offsets", offsets, []int64{102, 103})
			equal(t, "run", record.VerifyRun(some, 100, 105, true), nil)
			equal(t, "header",
				[]any{some.Codec(), some.Count(), some.MaxTimestamp(), some.LastSequence(), some.IsTransactional()},
				[]any{codec, int32(2), int64(now + 1), int32(14), true})
			equal(t, "the input", []byte(b), original)

			if all, err := b.Filter(func(record.Record) bool { return true }); err != nil || &all[0] != &b[0] {
				t.Errorf("keeping all gave a copy or an error: %v", err)
			}
			if none, err := b.Filter(func(record.Record) bool { return false }); err != nil || none != nil {
				t.Errorf("keeping none gave %d bytes, %v", len(none), err)
			}
		})
	}
}

func TestMarker(t *testing.T) {
	for _, commit := range []bool{false, true} {
		m := record.Marker(9, 4, commit, now)
		got, err := m.MarkerCommits()
		equal(
			t,
			"marker",
			[]any{
				got,
				err,
				m.Verify(),
				m.IsControl(),
				m.IsTransactional(),
				m.ProducerID(),
				m.ProducerEpoch(),
				m.LastSequence(),
			},
			[]any{commit, nil, nil, true, true, int64(9), int16(4), int32(-1)},
		)
	}
	if _, err := recordtest.Values("data").MarkerCommits(); !errors.Is(err, record.ErrInvalid) {
		t.Errorf("MarkerCommits on data = %v, want ErrInvalid", err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}
