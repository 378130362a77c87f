package record_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
)

// farApart returns a value whose end repeats its start, 12 MiB later.
func farApart() []byte {
	noise := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return slices.Concat(noise, make([]byte, 12<<20), noise)
}

func recordOf(value []byte) []byte {
	return recordtest.Build(recordtest.Spec{}, recordtest.Item{Value: value})[record.HeaderSize:]
}

// streamed compresses as Java does: the frame declares its window, and not its size.
func streamed(t *testing.T, windowLog byte, data []byte) []byte {
	var frame bytes.Buffer
	w := must.Get(zstd.NewWriter(&frame, zstd.WithWindowSize(16<<20), zstd.WithEncoderConcurrency(1)))(t)
	must.Get(w.Write(data))(t)
	must.Succeed(t, errors.Join(w.Flush(), w.Close()))
	frame.Bytes()[5] = (windowLog - 10) << 3
	return frame.Bytes()
}

func expectValue(t *testing.T, name string, data, want []byte) {
	t.Helper()
	sent := bytes.Clone(data)
	batch, err := record.Validate(data, lenient())
	same := false
	if err == nil {
		err = batch.Each(func(r record.Record) bool { same = bytes.Equal(r.Value, want); return true })
	}
	if err != nil || !same || !bytes.Equal(batch[record.HeaderSize:], sent[record.HeaderSize:]) {
		t.Errorf("%s: the record is read back: %t, with error %v", name, same, err)
	}
}

func TestZstdMatchesMayReachAsFarAsTheWindow(t *testing.T) {
	value := farApart()
	records := recordOf(value)
	level20 := streamed(t, 25, records)
	if len(level20) > 100<<10 {
		t.Fatalf("the frame of %d bytes has no far match", len(level20))
	}
	whole := must.Get(zstd.NewWriter(nil, zstd.WithWindowSize(16<<20), zstd.WithSingleSegment(true)))(t)
	skippable := []byte{0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 0}
	for name, frames := range map[string][]byte{
		"level 20":                level20,
		"level 22":                streamed(t, 27, records),
		"a single segment":        whole.EncodeAll(records, nil),
		"a second frame":          slices.Concat(streamed(t, 27, records[:3]), streamed(t, 27, records[3:])),
		"after a skippable frame": slices.Concat(skippable, level20),
	} {
		data := holding(t, record.Zstd, frames)
		expectValue(t, name, data, value)
		need := record.InflationBytes(data)
		used := allocatedBy(func() { _, _ = record.Validate(data, lenient()) })
		if used > uint64(need) || need > 15<<20 {
			t.Errorf("%s: allocated %d bytes for 12 MiB, and was said to need %d", name, used, need)
		}
	}
}

func TestASingleSegmentIsNotAllocatedOnItsWord(t *testing.T) {
	// It declares 100 MiB, and holds one raw block of one byte.
	data := holding(t, record.Zstd, []byte{0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0, 0, 0x40, 0x06, 9, 0, 0, 0})
	var err error
	used := allocatedBy(func() { _, err = record.Validate(data, lenient()) })
	if used > 1<<20 || !errors.Is(err, record.ErrInvalid) {
		t.Errorf("allocated %d bytes and got %v, want ErrInvalid", used, err)
	}
}

func TestBatchesWithALargeHistoryAreReadOneAtATime(t *testing.T) {
	batch := record.Batch(holding(t, record.Zstd, streamed(t, 27, recordOf(farApart()))))
	var inside, overlaps atomic.Int32
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			err := batch.Each(func(r record.Record) bool {
				overlaps.Add(inside.Add(1) - 1)
				recordtest.Build(recordtest.Spec{Codec: record.Gzip}, recordtest.Item{Value: r.Value})
				inside.Add(-1)
				return true
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	if readers.Wait(); overlaps.Load() > 0 {
		t.Errorf("%d readers held a large history beside another", overlaps.Load())
	}
}

func TestTheLargestSettingsOfOtherCodecsAreRead(t *testing.T) {
	value := farApart()
	records := recordOf(value)

	var blocks bytes.Buffer
	w := lz4.NewWriter(&blocks)
	must.Succeed(t, w.Apply(lz4.BlockSizeOption(lz4.Block4Mb), lz4.BlockChecksumOption(true),
		lz4.ChecksumOption(true), lz4.SizeOption(uint64(len(records)))))
	must.Get(w.Write(records))(t)
	must.Succeed(t, w.Close())
	expectValue(t, "lz4 with 4 MiB blocks and every checksum", holding(t, record.LZ4, blocks.Bytes()), value)

	var members bytes.Buffer
	for part := range slices.Chunk(records, 8<<20) {
		w := gzip.NewWriter(&members)
		must.Get(w.Write(part))(t)
		must.Succeed(t, w.Close())
	}
	expectValue(t, "gzip with two members", holding(t, record.Gzip, members.Bytes()), value)
	raw := franzBatch(t, record.Snappy, []recordtest.Item{{Value: value, Timestamp: now}})
	expectValue(t, "one snappy block", raw, value)
}
