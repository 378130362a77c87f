package record_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
)

// reseal makes a batch's length and CRC fit its bytes, as a buggy client's would.
func reseal(b []byte) []byte {
	binary.BigEndian.PutUint32(b[8:], uint32(len(b)-12))
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

// edited returns a batch of two records after kmsg has decoded it and edit has had its way.
func edited(t testing.TB, edit func(*kmsg.RecordBatch)) []byte {
	t.Helper()
	var b kmsg.RecordBatch
	items := []recordtest.Item{{Value: []byte("a"), Timestamp: now}, {Value: []byte("b"), Timestamp: now + 1}}
	if err := b.ReadFrom(recordtest.Build(recordtest.Spec{}, items...)); err != nil {
		t.Fatal(err)
	}
	edit(&b)
	return reseal(b.AppendTo(nil))
}

// holding returns a batch of one record with the given encoding.
func holding(t testing.TB, codec record.Codec, records []byte) []byte {
	t.Helper()
	return edited(t, func(b *kmsg.RecordBatch) {
		b.Attributes, b.NumRecords, b.LastOffsetDelta, b.Records = int16(codec), 1, 0, records
	})
}

// varints encodes a record whose fields are all numbers. Zero also serves as the attributes byte.
func varints(numbers ...int64) (encoded []byte) {
	for _, n := range numbers {
		encoded = binary.AppendVarint(encoded, n)
	}
	return encoded
}

func TestValidateRefusals(t *testing.T) {
	type batch = kmsg.RecordBatch
	good := edited(t, func(*batch) {})
	with := func(at int, value byte) []byte { b := bytes.Clone(good); b[at] = value; return b }
	for name, tc := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":            {nil, record.ErrInvalid},
		"cut short":          {good[:len(good)-1], record.ErrInvalid},
		"two batches":        {slices.Concat(good, good), record.ErrInvalid},
		"a trailing byte":    {slices.Concat(good, []byte{0}), record.ErrInvalid},
		"negative length":    {with(8, 0xff), record.ErrCorrupt},
		"less than a header": {with(11, 30)[:42], record.ErrCorrupt},
		"format v1":          {with(16, 1), record.ErrInvalid},
		"format v3":          {with(16, 3), record.ErrCorrupt},
		"a flipped bit":      {with(len(good)-2, 'c'), record.ErrCorrupt},
		"base offset":        {with(7, 1), record.ErrInvalid},
		"no records": {
			edited(t, func(b *batch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }), record.ErrInvalid,
		},
		"count against delta": {edited(t, func(b *batch) { b.LastOffsetDelta = 5 }), record.ErrInvalid},
		"count too high": {
			edited(t, func(b *batch) { b.NumRecords, b.LastOffsetDelta = math.MaxInt32, math.MaxInt32-1 }),
			record.ErrInvalid,
		},
		"count too low": {
			edited(t, func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }), record.ErrInvalid,
		},
		"control":               {record.Marker(1, 0, true, now), record.ErrInvalid},
		"producer, no sequence": {edited(t, func(b *batch) { b.ProducerID = 4 }), record.ErrInvalid},
		"transaction, no id":    {edited(t, func(b *batch) { b.Attributes = 0x10 }), record.ErrInvalid},
		"unknown codec":         {edited(t, func(b *batch) { b.Attributes = 5 }), record.ErrCodec},
		"the smallest record":   {holding(t, record.None, varints(6, 0, 0, 0, -1, -1, 0)), nil},
		"wrong offset delta":    {holding(t, record.None, varints(6, 0, 0, 1, -1, -1, 0)), record.ErrInvalid},
		"record too short":      {holding(t, record.None, varints(5, 0, 0, 0, -1, -1, 0)), record.ErrInvalid},
		"record too long":       {holding(t, record.None, varints(7, 0, 0, 0, -1, -1, 0, 0)), record.ErrInvalid},
		"key beyond the record": {holding(t, record.None, varints(10, 0, 0, 0, 1<<30, -1, 0)), record.ErrInvalid},
		"huge header count":     {holding(t, record.None, varints(10, 0, 0, 0, -1, -1, 1<<30)), record.ErrInvalid},
		"negative header count": {holding(t, record.None, varints(6, 0, 0, 0, -1, -1, -1)), record.ErrInvalid},
		"null header key":       {holding(t, record.None, varints(8, 0, 0, 0, -1, -1, 1, -1, -1)), record.ErrInvalid},
		"not gzip":              {holding(t, record.Gzip, []byte("plain text")), record.ErrInvalid},
		"not snappy":            {holding(t, record.Snappy, []byte("plain text")), record.ErrInvalid},
		"not lz4":               {holding(t, record.LZ4, []byte("plain text")), record.ErrInvalid},
		"not zstd":              {holding(t, record.Zstd, []byte("plain text")), record.ErrInvalid},
	} {
		before := bytes.Clone(tc.data)
		if _, err := record.Validate(tc.data, lenient()); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
		if tc.want != nil {
			equal(t, name+": the refused bytes", tc.data, before)
		}
	}
}

func TestValidateAppliesTheTopicsRules(t *testing.T) {
	key := []byte("k")
	size := len(recordtest.Build(recordtest.Spec{}, recordtest.Item{Timestamp: now}))
	window := func(r *record.Rules) { r.MaxBeforeMs, r.MaxAfterMs = 10, 20 }
	type items = []recordtest.Item
	for name, tc := range map[string]struct {
		set   func(*record.Rules)
		items items
		want  error
	}{
		"at the size limit": {func(r *record.Rules) { r.MaxBytes = size }, items{{Timestamp: now}}, nil},
		"over the size limit": {
			func(r *record.Rules) { r.MaxBytes = size - 1 }, items{{Timestamp: now}}, record.ErrTooLarge,
		},
		"empty key, compacted": {func(r *record.Rules) { r.RequireKey = true }, items{{Key: []byte{}}}, nil},
		"null key, compacted": {
			func(r *record.Rules) { r.RequireKey = true }, items{{Key: key}, {}}, record.ErrInvalid,
		},
		"at the window's edges": {window, items{{Timestamp: now - 10}, {Timestamp: now + 20}, {Timestamp: -1}}, nil},
		"too early":             {window, items{{Timestamp: now}, {Timestamp: now - 11}}, record.ErrTimestamp},
		"too late":              {window, items{{Timestamp: now + 21}}, record.ErrTimestamp},
		"a limit that overflows": {
			func(r *record.Rules) { r.MaxAfterMs = math.MaxInt64 - 1 }, items{{Timestamp: now + 1}}, nil,
		},
		"time outranks key": {
			func(r *record.Rules) { window(r); r.RequireKey = true },
			items{{Timestamp: now}, {Key: key}},
			record.ErrTimestamp,
		},
		"no window when stamped": {
			func(r *record.Rules) { window(r); r.LogAppendTime = true }, items{{Timestamp: 5}}, nil,
		},
	} {
		rules := lenient()
		tc.set(&rules)
		if _, err := record.Validate(recordtest.Build(recordtest.Spec{}, tc.items...), rules); !errors.Is(
			err,
			tc.want,
		) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}

func TestValidateCorrectsTheMaxTimestamp(t *testing.T) {
	b, err := record.Validate(edited(t, func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }), lenient())
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "the batch", []byte(b), edited(t, func(*kmsg.RecordBatch) {}))
}

func TestValidateStampsLogAppendTime(t *testing.T) {
	rules := lenient()
	rules.LogAppendTime, rules.Now = true, now+500
	sent := recordtest.Build(recordtest.Spec{Codec: record.LZ4}, sample()...)
	b, err := record.Validate(bytes.Clone(sent), rules)
	if err != nil {
		t.Fatal(err)
	}
	items, _ := read(t, b)
	equal(t, "stamp", []any{b.Verify(), b.IsLogAppendTime(), items[2].Timestamp}, []any{nil, true, rules.Now})
	equal(t, "record bytes", b[record.HeaderSize:], sent[record.HeaderSize:])
	if _, err := record.Validate(b, rules); !errors.Is(err, record.ErrTimestamp) {
		t.Errorf("a batch that the client stamped: got %v, want ErrTimestamp", err)
	}
}

func TestVerifyRun(t *testing.T) {
	at := func(offset int64) []byte { b := recordtest.Values("a", "b"); b.Assign(offset, 0); return b }
	flipped := at(12)
	flipped[len(flipped)-2] ^= 1
	for name, tc := range map[string]struct {
		data          []byte
		sparse, dense bool // whether it passes
	}{
		"exact":        {slices.Concat(at(10), at(12), at(14)), true, true},
		"empty":        {nil, true, false},
		"a hole":       {slices.Concat(at(10), at(14)), true, false},
		"starts late":  {slices.Concat(at(12), at(14)), true, false},
		"ends early":   {slices.Concat(at(10), at(12)), true, false},
		"starts early": {at(9), false, false},
		"ends late":    {at(15), false, false},
		"overflows":    {at(math.MaxInt64), false, false},
		"overlaps":     {slices.Concat(at(10), at(11)), false, false},
		"bad CRC":      {slices.Concat(at(10), flipped, at(14)), false, false},
		"cut":          {slices.Concat(at(10), at(12), at(14)[:70]), false, false},
	} {
		for dense, passes := range map[bool]bool{false: tc.sparse, true: tc.dense} {
			if err := record.VerifyRun(tc.data, 10, 16, dense); (err == nil) != passes ||
				(!passes && !errors.Is(err, record.ErrCorrupt)) {
				t.Errorf("%s, dense=%t: got %v", name, dense, err)
			}
		}
	}
}

func TestLastSequenceWraps(t *testing.T) {
	b := recordtest.Build(recordtest.Spec{Idempotent: true, Sequence: math.MaxInt32 - 1}, make([]recordtest.Item, 4)...)
	equal(t, "last sequence", b.LastSequence(), 1)
}

// FuzzValidate repairs the CRC, so that the fuzzer reaches the records. Whatever is accepted must be readable, and must
// survive compaction.
func FuzzValidate(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(recordtest.Build(recordtest.Spec{Codec: codec}, sample()[:3]...)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if data = bytes.Clone(data); len(data) >= record.HeaderSize {
			reseal(data)
		}
		most := max(9<<20, 23*len(data))
		if len(data) >= record.HeaderSize && record.Batch(data).Codec() == record.Zstd {
			// Three bytes can head a block of 2 MiB, and a window is at most 128 MiB.
			most = max(most, min(len(data)<<20, 129<<20+len(data)))
		}
		if need := record.InflationBytes(data); need < 0 || need > most {
			t.Fatalf("%d bytes are said to need %d to decompress", len(data), need)
		}
		rules := lenient()
		rules.MaxDecompressedBytes = 1 << 20
		b, err := record.Validate(data, rules)
		if err != nil {
			return
		}
		items, _ := read(t, b)
		equal(t, "count", len(items), int(b.Count()))
		first, err := b.Filter(func(r record.Record) bool { return r.Offset == 0 })
		if err != nil {
			t.Fatal(err)
		}
		kept, _ := read(t, first)
		equal(t, "first record", kept, items[:1])
		equal(t, "run", record.VerifyRun(first, 0, b.EndOffset(), true), nil)
	})
}
