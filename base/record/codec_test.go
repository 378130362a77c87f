package record_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
)

// franzBatch encodes items with kmsg and compresses them with franz-go, whose snappy is raw.
func franzBatch(t testing.TB, codec record.Codec, items []recordtest.Item) []byte {
	t.Helper()
	var records []byte
	for i, item := range items {
		r := kmsg.Record{
			TimestampDelta64: item.Timestamp - now,
			OffsetDelta:      int32(i),
			Key:              item.Key,
			Value:            item.Value,
		}
		for _, h := range item.Headers {
			r.Headers = append(r.Headers, kmsg.Header(h))
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		records = r.AppendTo(records)
	}
	if codec != record.None {
		choices := []kgo.CompressionCodec{
			{},
			kgo.GzipCompression(),
			kgo.SnappyCompression(),
			kgo.Lz4Compression(),
			kgo.ZstdCompression(),
		}
		compressor, err := kgo.DefaultCompressor(choices[codec])
		if err != nil {
			t.Fatal(err)
		}
		records, _ = compressor.Compress(new(bytes.Buffer), records)
	}
	return edited(t, func(b *kmsg.RecordBatch) {
		b.Attributes, b.Records = int16(codec), records
		b.NumRecords, b.LastOffsetDelta = int32(len(items)), int32(len(items)-1)
	})
}

// mixed returns records whose fields fall on the edges of the decompression window in many ways.
func mixed() []recordtest.Item {
	random, items := rand.New(rand.NewPCG(1, 2)), sample()
	for i := range 20_000 {
		items = append(items, recordtest.Item{
			Key: fmt.Appendf(
				nil,
				"%d",
				i,
			), Value: make([]byte, random.IntN(1<<random.IntN(9))), Timestamp: now + random.Int64N(1<<30),
		})
	}
	return items
}

func TestReadsWhatFranzGoWrites(t *testing.T) {
	for _, codec := range codecs {
		b, err := record.Validate(franzBatch(t, codec, mixed()), lenient())
		if err != nil {
			t.Fatalf("%v: %v", codec, err)
		}
		items, _ := read(t, b)
		equal(t, codec.String(), items, mixed())
	}
}

func TestFranzGoReadsWhatIsWritten(t *testing.T) {
	for _, codec := range codecs {
		data := recordtest.Build(recordtest.Spec{Codec: codec, Transactional: true, ProducerID: 3}, sample()...)
		filtered, err := data.Filter(func(r record.Record) bool { return r.Offset != 0 })
		if err != nil {
			t.Fatal(err)
		}
		marker := record.Marker(3, 0, true, now)
		marker.Assign(data.EndOffset(), 0)
		fetched, next := kgo.ProcessFetchPartition(
			kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadCommitted()},
			&kmsg.FetchResponseTopicPartition{
				RecordBatches: slices.Concat(filtered, marker),
			},
			kgo.DefaultDecompressor(),
			nil,
		)
		var items []recordtest.Item
		for _, r := range fetched.Records {
			item := recordtest.Item{Key: r.Key, Value: r.Value, Timestamp: r.Timestamp.UnixMilli()}
			for _, h := range r.Headers {
				item.Headers = append(item.Headers, record.Header(h))
			}
			items = append(items, item)
		}
		equal(t, codec.String(), []any{fetched.Err, next, items}, []any{nil, int64(6), sample()[1:]})
	}
}

func zerosRecord(size int) []byte {
	return recordtest.Build(recordtest.Spec{}, recordtest.Item{Value: make([]byte, size)})[record.HeaderSize:]
}

func allocatedBy(fn func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestBombsCostLittleMemory(t *testing.T) {
	const size, budget = 32 << 20, 4 << 20
	zeros := make([]byte, size)
	for _, codec := range codecs[1:] {
		oneRecord := recordtest.Build(recordtest.Spec{Codec: codec}, recordtest.Item{Value: zeros})
		manyRecords := recordtest.Build(
			recordtest.Spec{Codec: codec},
			slices.Repeat([]recordtest.Item{{Value: zeros[:1<<10]}}, 9<<10)...)
		for limit, want := range map[int]error{8 << 20: record.ErrTooLarge, 2 * size: nil} {
			rules := lenient()
			rules.MaxDecompressedBytes = limit
			for _, bomb := range []record.Batch{oneRecord, manyRecords} {
				var err error
				if used := allocatedBy(func() { _, err = record.Validate(bomb, rules) }); used > budget ||
					!errors.Is(err, want) {
					t.Errorf(
						"%v, %d records, limit %d: allocated %d bytes and got %v, want %v",
						codec,
						bomb.Count(),
						limit,
						used,
						err,
						want,
					)
				}
			}
		}
	}
}

func TestClaimedSizesAreNotAllocated(t *testing.T) {
	encoder, err := zstd.NewWriter(nil, zstd.WithSingleSegment(false))
	if err != nil {
		t.Fatal(err)
	}
	zstdClaiming := func(windowLog byte) []byte {
		frame := encoder.EncodeAll(zerosRecord(1000), nil)
		frame[5] = (windowLog - 10) << 3
		return holding(t, record.Zstd, frame)
	}
	for name, tc := range map[string]struct {
		data []byte
		want error
	}{
		"zstd at level 22":       {zstdClaiming(27), nil},
		"zstd beyond any reader": {zstdClaiming(31), record.ErrTooLarge},
		"snappy claiming 48 MiB": {holding(t, record.Snappy, []byte{0x80, 0x80, 0x80, 0x18, 0}), record.ErrInvalid},
		"snappy claiming 1 GiB":  {holding(t, record.Snappy, []byte{0x80, 0x80, 0x80, 0x80, 4, 0}), record.ErrTooLarge},
	} {
		if used := allocatedBy(func() { _, err = record.Validate(tc.data, lenient()) }); used > 20<<20 ||
			!errors.Is(err, tc.want) {
			t.Errorf("%s: allocated %d bytes and got %v, want %v", name, used, err, tc.want)
		}
	}
}

func TestInflationBytesCoversARawSnappyBlock(t *testing.T) {
	const size = 8 << 20
	raw := holding(t, record.Snappy, snappy.Encode(nil, zerosRecord(size)))
	framed := recordtest.Build(recordtest.Spec{Codec: record.Snappy}, recordtest.Item{Value: make([]byte, size)})
	if need := record.InflationBytes(raw); need < size || need > size+1<<20 {
		t.Errorf("one block of %d bytes is said to need %d", size, need)
	}
	if need := record.InflationBytes(framed); need > 1<<20 {
		t.Errorf("small blocks are said to need %d bytes", need)
	}
}

func TestSnappyExtensionsAreRefused(t *testing.T) {
	records := zerosRecord(1000)
	if _, err := record.Validate(holding(t, record.Snappy, snappy.Encode(nil, records)), lenient()); err != nil {
		t.Errorf("plain snappy: %v", err)
	}
	extended := s2.Encode(nil, records) //nolint:staticcheck // The format is the point.
	if _, err := record.Validate(holding(t, record.Snappy, extended), lenient()); !errors.Is(err, record.ErrInvalid) {
		t.Errorf("S2: got %v, want ErrInvalid", err)
	}
}

// benchmarkCodecs reports speeds in uncompressed bytes, for 1,000 records of about 100 bytes.
func benchmarkCodecs(b *testing.B, run func(record.Batch) error) {
	random, items := rand.New(rand.NewPCG(3, 4)), make([]recordtest.Item, 1000)
	for i := range items {
		value := fmt.Appendf(
			nil,
			`{"order":%d,"customer":"%016x","status":"shipped","currency":"EUR","total":%d}`,
			i,
			random.Uint64(),
			random.IntN(1e6),
		)
		items[i] = recordtest.Item{Key: fmt.Appendf(nil, "key-%d", i), Value: value, Timestamp: now + int64(i/10)}
	}
	for _, codec := range codecs {
		b.Run(codec.String(), func(b *testing.B) {
			batch := recordtest.Build(recordtest.Spec{Codec: codec}, items...)
			b.SetBytes(int64(len(recordtest.Build(recordtest.Spec{}, items...))))
			b.ReportAllocs()
			for b.Loop() {
				if err := run(batch); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkValidate(b *testing.B) {
	benchmarkCodecs(b, func(batch record.Batch) error {
		_, err := record.Validate(batch, lenient())
		return err
	})
}

func BenchmarkEach(b *testing.B) {
	benchmarkCodecs(b, func(batch record.Batch) error { return batch.Each(func(record.Record) bool { return true }) })
}
