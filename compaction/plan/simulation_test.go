package plan

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// simulation is one broker's partitions under the merge planner.
type simulation struct {
	now    int64
	states map[int64]model.CompactionState
	// waiting has the objects by the time at which they are next looked at.
	waiting map[int64][][]Segment

	// These count bytes: those checkpointed, those rewritten, and those rewritten although they had been before.
	written, rewrote, rewroteAgain int64
	// largestAgain is the largest segment that was rewritten a second time.
	largestAgain             int64
	rows, objects, mergePuts int
}

func newSimulation(partitions int, settings string) *simulation {
	s := &simulation{now: now, states: map[int64]model.CompactionState{}, waiting: map[int64][][]Segment{}}
	for partition := range int64(partitions) {
		s.states[partition] = model.CompactionState{Partition: partition, Config: configOf(settings)}
	}
	return s
}

func (s *simulation) put(object []Segment) {
	s.rows, s.objects = s.rows+len(object), s.objects+1
	s.schedule(object, model.MergeUnscheduled)
}

func (s *simulation) describe(key int, object []Segment) Object {
	return Describe(model.StoredObject{Key: fmt.Sprint(key)}, object, s.states, limits)
}

func (s *simulation) schedule(object []Segment, after int64) {
	if at := s.describe(0, object).NextMergeAt(after, limits); at != model.MergeNever {
		s.waiting[at] = append(s.waiting[at], object)
	}
}

// checkpoint writes packs of at most 128 MiB after a pause, and makes the merges that are due. size gives each
// partition's bytes, or 0.
func (s *simulation) checkpoint(pause int64, size func(partition int64) int64) {
	s.now += pause
	var pack []Segment
	for partition := range int64(len(s.states)) {
		state := s.states[partition]
		row := model.Segment{
			Partition: partition, Base: state.TieredEnd, End: state.TieredEnd + 1, Size: size(partition),
			MaxTimestamp: s.now,
		}
		if state.Now = s.now; row.Size > 0 {
			if len(pack) > 0 && BytesOf(pack)+row.Size > 128*mib {
				s.put(pack)
				pack = nil
			}
			pack = append(pack, Segment{Segment: row, FirstWrittenAt: s.now, WrittenAt: s.now})
			state.TieredEnd, s.written = row.End, s.written+row.Size
		}
		s.states[partition] = state
	}
	if len(pack) > 0 {
		s.put(pack)
	}
	for len(s.waiting) > 0 {
		at := slices.Min(slices.Collect(maps.Keys(s.waiting)))
		if at > s.now {
			break
		}
		s.endWindow(at)
	}
}

func (s *simulation) endWindow(at int64) {
	objects, set := s.waiting[at], NewSet()
	delete(s.waiting, at)
	slices.SortStableFunc(objects, func(a, b []Segment) int { return cmp.Compare(a[0].WrittenAt, b[0].WrittenAt) })
	for i, object := range objects {
		set.AddToMerge(s.describe(i, object), at, limits)
	}
	worthMerging, inputs := set.WorthMerging(s.states, limits), map[int64][]Segment{}
	for i, object := range objects {
		if !worthMerging || !set.Keys[fmt.Sprint(i)] {
			s.schedule(object, at)
			continue
		}
		s.rows, s.objects = s.rows-len(object), s.objects-1
		for _, row := range object {
			inputs[row.Partition] = append(inputs[row.Partition], row)
		}
	}
	packs := map[Place][]Segment{}
	flush := func(place Place) {
		if pack := packs[place]; len(pack) > 0 {
			s.put(pack)
			s.mergePuts, packs[place] = s.mergePuts+2, nil
		}
	}
	for _, partition := range slices.Sorted(maps.Keys(inputs)) {
		state, rows := s.states[partition], inputs[partition]
		slices.SortFunc(rows, func(a, b Segment) int { return cmp.Compare(a.Base, b.Base) })
		for _, run := range ShapeOf(state, limits).Split(rows) {
			place := PlaceOf(state, run, limits)
			if place == InOwnObject || BytesOf(packs[place])+BytesOf(run) > KindOf(state).Bytes(limits) {
				flush(place)
			}
			packs[place] = append(packs[place], s.join(run))
		}
	}
	for _, place := range []Place{InTinyPack, InPack, InOwnObject} {
		flush(place)
	}
}

func (s *simulation) join(run []Segment) Segment {
	joined, last := run[0], run[len(run)-1]
	joined.End, joined.WrittenAt, joined.MaxTimestamp = last.End, last.WrittenAt, last.MaxTimestamp
	joined.Size, joined.Rewritten = BytesOf(run), true
	s.rewrote += joined.Size
	for _, input := range run {
		if input.Rewritten {
			s.rewroteAgain, s.largestAgain = s.rewroteAgain+input.Size, max(s.largestAgain, input.Size)
		}
	}
	return joined
}

// trickle runs partitions that keep their records for ever. Each gets about the bytes a minute that rate returns,
// unevenly, and none in one minute of ten.
func trickle(seed uint64, partitions int, days int64, rate func(*rand.Rand) float64) *simulation {
	random, s := rand.New(rand.NewPCG(seed+1, 2)), newSimulation(partitions, "retention.ms=-1")
	rates := make([]float64, partitions)
	for i := range rates {
		rates[i] = rate(random)
	}
	for range days * day / minute {
		s.checkpoint(minute, func(partition int64) int64 {
			if random.IntN(10) == 0 {
				return 0
			}
			return min(70+int64(rates[partition]*random.ExpFloat64()), segment.LargeBytes-1)
		})
	}
	return s
}

func between(low, high float64) func(*rand.Rand) float64 {
	return func(random *rand.Rand) float64 { return low * math.Pow(high/low, random.Float64()) }
}

func TestOnlyTinySegmentsAreRewrittenTwiceAndRowsFollowBytes(t *testing.T) {
	const partitions, days, unmerged = 3, 45, 8*60 + 32
	seeds.Run(t, 1, func(t *testing.T, seed uint64) {
		s := trickle(seed, partitions, days, between(1, 2000))
		if s.largestAgain >= tinyBytes {
			t.Errorf("a segment of %d bytes was rewritten a second time", s.largestAgain)
		}
		if most := int(s.written/tinyBytes) + partitions*unmerged; s.rows > most {
			t.Errorf("%d bytes take %d rows, and at most %d would do", s.written, s.rows, most)
		}
		if most := 3*days + unmerged; s.objects > most {
			t.Errorf("%d days leave %d objects, and at most %d would do", days, s.objects, most)
		}
	})
}

func TestFromAKiBAMinuteAByteIsRewrittenAtMostOnce(t *testing.T) {
	seeds.Run(t, 1, func(t *testing.T, seed uint64) {
		s := trickle(seed, 12, 10, between(1024, 20_000))
		// The first window is cut short, so its segments may be tiny.
		if s.rewroteAgain > 12*tinyBytes || s.rewrote < s.written*9/10 {
			t.Errorf("of %d bytes, %d were rewritten, and %d of those again", s.written, s.rewrote, s.rewroteAgain)
		}
	})
}

func TestAnHourlyRecordLeavesFewRowsAfterYears(t *testing.T) {
	s := newSimulation(2, "retention.ms=-1")
	for range 3 * 365 * 24 {
		s.checkpoint(hour, func(int64) int64 { return 100 })
	}
	if s.rows > 2*80 || s.rewrote > 6*s.written {
		t.Errorf("three years leave %d rows, and %d bytes were rewritten for %d", s.rows, s.rewrote, s.written)
	}
}

func TestMergingTakesFewPutsAtAnyWidth(t *testing.T) {
	for _, c := range []struct{ partitions, minutes, size int64 }{
		{4, 1000, 3 * mib}, {333, 240, mib}, {1000, 150, 300_000},
	} {
		s := newSimulation(int(c.partitions), "retention.ms=-1")
		for range c.minutes {
			s.checkpoint(minute, func(int64) int64 { return c.size })
		}
		if s.rewrote == 0 || s.rewroteAgain > 0 || int64(s.mergePuts) > 16*s.rewrote>>30 {
			t.Errorf("%+v: %d PUTs rewrote %d MiB, %d of them twice", c, s.mergePuts, s.rewrote/mib, s.rewroteAgain/mib)
		}
	}
}

func TestNoMergeIsMadeThatDoesNotPay(t *testing.T) {
	for name, c := range map[string]struct {
		settings                      string
		partitions, checkpoints, size int64
	}{
		"a busy partition":          {"retention.ms=-1", 4, 2000, segment.LargeBytes},
		"a burst over a wide topic": {"retention.ms=-1", 3333, 3, 110_000},
		"records that soon expire":  {"retention.ms=10800000", 4, 2000, 100},
	} {
		s := newSimulation(int(c.partitions), c.settings)
		for range c.checkpoints {
			s.checkpoint(minute, func(int64) int64 { return c.size })
		}
		s.checkpoint(10_000*day, func(int64) int64 { return 0 })
		if s.rewrote > 0 || len(s.waiting) > 0 {
			t.Errorf("%s: %d bytes were rewritten, and objects wait for %d windows", name, s.rewrote, len(s.waiting))
		}
	}
}

// BenchmarkYearOfTrickle reports what a year leaves of partitions that get from 100 bytes to 1 KiB a minute.
func BenchmarkYearOfTrickle(b *testing.B) {
	partitions, days := 10, int64(365)
	if testing.Short() {
		partitions, days = 2, 2
	}
	for b.Loop() {
		s := trickle(0, partitions, days, between(100, 1024))
		b.ReportMetric(float64(s.rows), "rows")
		b.ReportMetric(float64(s.objects), "objects")
		b.ReportMetric(float64(s.rewrote)/float64(s.written), "rewrites/byte")
	}
}
