package journal

import (
	"slices"
	"testing"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/metadata/model"
)

// FuzzReplayedRange checks that whatever a row says and holds, replay takes only
// good batches that cover exactly the range's offsets.
func FuzzReplayedRange(f *testing.F) {
	first, second := recordtest.Values("a", "b"), recordtest.Values("c")
	first.Assign(10, 0)
	second.Assign(12, 0)
	data := slices.Concat(first, second)
	for _, end := range []int64{12, 13, 14} {
		f.Add([]byte(data), int64(0), int32(len(data)), int64(10), end)
		f.Add([]byte(data), int64(len(first)), int32(len(second)), int64(12), end)
		f.Add([]byte(data), int64(-1), int32(len(data)+1), int64(10), end)
	}
	f.Fuzz(func(t *testing.T, data []byte, position int64, size int32, base, end int64) {
		c := chunk{rowBytes: rowBytes{data: map[int64][]byte{1: data}}}
		placed := model.PlacedRange{Range: model.Range{Base: base, End: end, Size: size}, Position: position}
		batches, err := c.batches(model.JournalRow{ID: 1}, placed)
		if err != nil {
			return
		}
		for _, batch := range batches {
			if batch.BaseOffset() != base || batch.Verify() != nil {
				t.Fatalf("took a batch at %d where %d is next", batch.BaseOffset(), base)
			}
			base = batch.EndOffset()
		}
		if len(batches) == 0 || base != end {
			t.Fatalf("took %d batches up to %d, for a range up to %d", len(batches), base, end)
		}
	})
}
