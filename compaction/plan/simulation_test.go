package plan

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/metadata/model"
)

const repackEvery = 30 * minute

// simulation is one partition under the merge planner. A segment's Generation counts how often its oldest bytes have
// been rewritten.
type simulation struct {
	model.CompactionState
	small            []Segment
	full             int
	written, rewrote int64
	mostRewrites     int32
}

// repack adds what the packs of half an hour held for the partition, and merges.
func (s *simulation) repack(size int64) {
	s.Now += repackEvery
	s.small = append(s.small, Segment{
		Segment:        model.Segment{Base: s.TieredEnd, End: s.TieredEnd + 1, Size: size, Generation: 1},
		FirstWrittenAt: s.Now - repackEvery, WrittenAt: s.Now,
	})
	s.TieredEnd, s.written, s.rewrote = s.TieredEnd+1, s.written+size, s.rewrote+size
	for _, run := range slices.Backward(Partition(s.CompactionState, nil, s.small, limits).Merges) {
		merged, last := run[0], run[len(run)-1]
		merged.End, merged.WrittenAt, merged.Size = last.End, last.WrittenAt, bytesOf(run)
		for _, input := range run {
			merged.Generation = max(merged.Generation, input.Generation+1)
		}
		s.rewrote, s.mostRewrites = s.rewrote+merged.Size, max(s.mostRewrites, merged.Generation)
		at := slices.IndexFunc(s.small, func(other Segment) bool { return other.Base == merged.Base })
		if s.small = slices.Replace(s.small, at, at+len(run), merged); merged.Size >= limits.SegmentBytes/2 {
			s.small, s.full = slices.Delete(s.small, at, at+1), s.full+1
		}
	}
}

// trickle runs partitions for a year. They get from 100 bytes to 1 KiB a minute, unevenly, and keep them for ever.
func trickle(partitions int, seed uint64) (rows int, rewritesPerByte float64) {
	random := rand.New(rand.NewPCG(seed+1, 2))
	var written, rewrote int64
	for range partitions {
		s := simulation{CompactionState: model.CompactionState{Config: configOf("retention.ms=-1")}}
		perRepack := 30 * 100 * math.Pow(10.24, random.Float64())
		for s.Now < 365*day {
			s.repack(70 + int64(perRepack*random.ExpFloat64()))
		}
		rows, written, rewrote = rows+s.full+len(s.small), written+s.written, rewrote+s.rewrote
	}
	return rows, float64(rewrote) / float64(written)
}

func TestAYearOfATrickleLeavesUnderFiftyRowsAPartition(t *testing.T) {
	seeds.Run(t, 1, func(t *testing.T, seed uint64) {
		if rows, rewrites := trickle(10, seed); rows >= 500 || rewrites > 8 {
			t.Errorf("10 partitions have %d rows, and each byte was rewritten %.1f times", rows, rewrites)
		}
	})
}

func TestABusyPartitionRewritesAByteAtMostTwice(t *testing.T) {
	seeds.Run(t, 1, func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed+1, 2))
		for _, size := range []int64{6 * mib, 20 * mib, 60 * mib} {
			s := simulation{CompactionState: model.CompactionState{Config: configOf("retention.ms=-1")}}
			for s.Now < 30*day {
				s.repack(size + random.Int64N(size))
			}
			if average := s.written / int64(s.full+1); s.mostRewrites != 2 || average < 192*mib {
				t.Errorf("pieces of %d MiB: %d rewrites, into segments of %d MiB", size/mib, s.mostRewrites,
					average/mib)
			}
		}
	})
}

// BenchmarkYearOfTrickle reports what a year over 100 partitions leaves.
func BenchmarkYearOfTrickle(b *testing.B) {
	for b.Loop() {
		rows, rewrites := trickle(100, 0)
		b.ReportMetric(float64(rows), "rows")
		b.ReportMetric(rewrites, "rewrites/byte")
	}
}
