package journal

import (
	"encoding/hex"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
)

// exampleRange has every kind of batch, both kinds of source, and gaps before, between and after its pointers.
func exampleRange() (model.Range, []pointer) {
	r := model.Range{Base: 10, End: 40}
	at := func(offset int64, epoch int32, batch record.Batch) record.Batch {
		batch.Assign(offset, epoch)
		r.Size += int32(len(batch))
		return batch
	}
	item := recordtest.Item{Value: []byte("v"), Timestamp: 1000}
	pointers := []pointer{
		{source: 1, position: 300, checksum: 0xfffffffe, batches: []record.Batch{
			at(12, 4, recordtest.Build(recordtest.Spec{}, item, item)),
			at(14, 4, recordtest.Build(recordtest.Spec{Idempotent: true, ProducerID: 7, Epoch: 1, Sequence: 5}, item)),
			at(15, 4, recordtest.Build(recordtest.Spec{Transactional: true, ProducerID: 8}, item)),
		}},
		{source: inlineSource, checksum: 9, batches: []record.Batch{
			at(30, 5, record.Marker(8, 0, false, 900)),
			at(31, 5, record.Marker(9, 2, true, -1)),
		}},
	}
	r.Summary = encodeSummary(r.Base, pointers)
	return r, pointers
}

func TestASummaryKeepsAllThatALeaderNeeds(t *testing.T) {
	r, want := exampleRange()
	const stored = "040802d804fcffffff1f06009a0104d00f028a0102000e020a048a0102001000001c0a00001204069c0102c701100001" +
		"089c0102890e120401"
	must.Equal(t, "the stored bytes", stored, hex.EncodeToString(r.Summary))
	got := must.Get(decodeSummary(r, 1))(t)
	must.Equal(t, "pointers", len(want), len(got))
	describe := func(p pointer) (facts []any) {
		for _, b := range p.batches {
			facts = append(facts, b.Outline(), b.BaseOffset(), b.LastSequence(), b.LeaderEpoch(), kindOf(b))
		}
		return append(facts, p.source, p.position, p.checksum)
	}
	for i := range want {
		must.Equal(t, "a pointer", describe(want[i]), describe(got[i]))
	}
}

// FuzzSummary checks that whatever a row holds, its pointers name its own objects and stay within its offsets.
func FuzzSummary(f *testing.F) {
	example, _ := exampleRange()
	for length := range len(example.Summary) + 1 {
		f.Add(example.Summary[:length], example.Base, example.End, example.Size)
	}
	f.Add(example.Summary, example.Base, int64(31), example.Size)
	f.Fuzz(func(t *testing.T, summary []byte, base, end int64, size int32) {
		pointers, _ := decodeSummary(model.Range{Base: base, End: end, Size: size, Summary: summary}, 1)
		for _, p := range pointers {
			if p.source > 1 || p.position < 0 || len(p.batches) == 0 {
				t.Fatalf("took the pointer %+v", p)
			}
			for _, batch := range p.batches {
				if batch.BaseOffset() < base || batch.EndOffset() <= batch.BaseOffset() || batch.EndOffset() > end {
					t.Fatalf("took offsets %d to %d of %d to %d", batch.BaseOffset(), batch.EndOffset(), base, end)
				}
				base = batch.EndOffset()
			}
		}
	})
}
