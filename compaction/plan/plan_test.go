package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	mib  = 1 << 20
	hour = 60 * minute
	now  = 1000 * day
)

var limits = Limits{SegmentBytes: 256 * mib, Delay: 30 * minute}

func configOf(settings string) topicconfig.Config {
	overrides := map[string]string{}
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		overrides[name] = value
	}
	return topicconfig.Resolve(overrides)
}

// logOf returns segments of ten offsets each, an hour apart, the last an hour old.
func logOf(sizes ...int64) []Segment {
	segments := make([]Segment, len(sizes))
	for i, size := range sizes {
		at := now - int64(len(sizes)-i)*hour
		segments[i] = Segment{
			Segment:        model.Segment{Base: int64(10 * i), End: int64(10*i + 10), Size: size, MaxTimestamp: at},
			FirstWrittenAt: at, WrittenAt: at,
		}
	}
	return segments
}

func stateOf(settings string, log []Segment) model.CompactionState {
	end := log[len(log)-1].End
	return model.CompactionState{Config: configOf(settings), StableEnd: end, TieredEnd: end, Now: now}
}

func TestLogStart(t *testing.T) {
	inPackOf := func(writtenAt int64) func(*model.LogHead, []Segment) {
		return func(_ *model.LogHead, log []Segment) {
			for i := range log {
				log[i].ObjectKey, log[i].ObjectWrittenAt = segment.PacksFolder, writtenAt
			}
		}
	}
	for name, c := range map[string]struct {
		settings string
		change   func(*model.LogHead, []Segment)
		want     int64
	}{
		"within both limits":   {settings: "retention.bytes=400"},
		"no limit":             {settings: "retention.ms=-1"},
		"by age":               {settings: "retention.ms=7200000", want: 20},
		"all":                  {settings: "retention.ms=0", want: 40},
		"never below the size": {settings: "retention.bytes=150", want: 20},
		"compaction only":      {settings: "retention.ms=0 cleanup.policy=compact"},
		"only a prefix": {
			"retention.ms=1", func(_ *model.LogHead, s []Segment) { s[1].MaxTimestamp = now }, 10,
		},
		"without timestamps": {
			"retention.ms=7200000", func(_ *model.LogHead, s []Segment) { s[2].MaxTimestamp = -1 }, 20,
		},
		"waiting for its pack":    {"retention.ms=10000000", inPackOf(now - 2*hour), 10},
		"with its pack":           {"retention.ms=10000000", inPackOf(now - 3*hour), 20},
		"an open transaction":     {"retention.ms=0", func(h *model.LogHead, _ []Segment) { h.StableEnd = 25 }, 20},
		"after DeleteRecords":     {"retention.bytes=100", func(h *model.LogHead, _ []Segment) { h.LogStart = 15 }, 30},
		"above the last segments": {"retention.ms=0", func(h *model.LogHead, _ []Segment) { h.LogStart = 99 }, 99},
	} {
		head, log := model.LogHead{StableEnd: 40, Bytes: 400, Now: now}, logOf(100, 100, 100, 100)
		if c.change != nil {
			c.change(&head, log)
		}
		if got := LogStart(head, configOf(c.settings), log); got != c.want {
			t.Errorf("%s: the log starts at %d, want %d", name, got, c.want)
		}
	}
}

func TestRuns(t *testing.T) {
	tiny := func(n int) []int64 { return slices.Repeat([]int64{100}, n) }
	for name, c := range map[string]struct {
		settings string
		sizes    []int64
		cleanEnd int64
		want     string
	}{
		"all that adjoin":       {sizes: tiny(8), want: "0-80"},
		"up to a full segment":  {sizes: slices.Repeat([]int64{20 * mib}, 13), want: "0-120 120-130"},
		"an eighth of the age":  {settings: "retention.ms=57600000", sizes: tiny(8), want: "0-30 30-60 60-80"},
		"an eighth of the size": {settings: "retention.bytes=2400", sizes: tiny(8), want: "0-30 30-60 60-80"},
		"within the least lag": {
			settings: "cleanup.policy=compact min.compaction.lag.ms=36000000", sizes: tiny(6), want: "0-20 20-40 40-60",
		},
		"clean apart from dirty": {
			settings: "cleanup.policy=compact", sizes: tiny(12), cleanEnd: 90, want: "0-90 90-120",
		},
	} {
		log := logOf(c.sizes...)
		v := stateOf("retention.ms=-1 "+c.settings, log)
		v.CleanEnd = c.cleanEnd
		var got []string
		for _, run := range ShapeOf(v, limits).Split(log) {
			got = append(got, fmt.Sprint(run[0].Base, "-", run[len(run)-1].End))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: runs %v, want %s", name, got, c.want)
		}
	}
}

func TestPasses(t *testing.T) {
	cleaned := func(end int64, cleanings ...model.Cleaning) func(*model.CompactionState) {
		return func(v *model.CompactionState) { v.CleanEnd, v.Cleanings = end, cleanings }
	}
	for name, c := range map[string]struct {
		settings string
		change   func(*model.CompactionState)
		want     string
	}{
		"all dirty":             {"", cleaned(0), "0 to 40, removing below 0"},
		"at the ratio":          {"", cleaned(20), "20 to 40, removing below 20"},
		"below the ratio":       {"", cleaned(30), "due in 8760h0m0s"},
		"waits for the max lag": {"max.compaction.lag.ms=7200000", cleaned(30), "due in 1h0m0s"},
		"at the max lag":        {"max.compaction.lag.ms=3600000", cleaned(30), "30 to 40, removing below 30"},
		"stops at the min lag":  {"min.compaction.lag.ms=7200000", cleaned(0), "0 to 30, removing below 0"},
		"waits for the min lag": {"min.compaction.lag.ms=18000000", cleaned(0), "due in 1h0m0s"},
		"an open transaction":   {"", func(v *model.CompactionState) { v.StableEnd = 29 }, "0 to 20, removing below 0"},
		"an unfinished pass":    {"", cleaned(35), "35 to 40, removing below 35"},
		"young tombstones":      {"", cleaned(40, model.Cleaning{At: now - hour}), "due in 23h0m0s"},
		"some old tombstones": {
			"", cleaned(40, model.Cleaning{At: now - day}, model.Cleaning{From: 20, At: now}),
			"40 to 40, removing below 20",
		},
		"young markers": {
			"delete.retention.ms=0", cleaned(40, model.Cleaning{At: now, Markers: true}), "due in 1m0s",
		},
		"tombstones for ever": {
			"delete.retention.ms=9223372036854775807", cleaned(40, model.Cleaning{At: now}), "due in 8760h0m0s",
		},
	} {
		log := logOf(100, 100, 100, 100)
		v := stateOf("cleanup.policy=compact "+c.settings, log)
		c.change(&v)
		work := Partition(v, log, limits)
		got := fmt.Sprint("due in ", time.Duration(work.DueAt-now)*time.Millisecond)
		if p := work.Pass; p != nil {
			got = fmt.Sprintf("%d to %d, removing below %d", p.Dirty, p.End, p.RemoveBelow)
		}
		if got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestTombstonesOfFrequentPassesGoInTimeFromFewRows(t *testing.T) {
	v := model.CompactionState{Config: configOf("cleanup.policy=compact min.cleanable.dirty.ratio=0")}
	// The pass of minute n cleans offset n.
	for n := int64(1); n < 5*day/minute; n++ {
		v.Now, v.StableEnd = n*minute, n+1
		pass := Partition(v, []Segment{{Segment: model.Segment{End: n + 1}}}, limits).Pass
		youngestGone, oldestKept := (n-pass.RemoveBelow+1)*minute, (n-pass.RemoveBelow)*minute
		if pass.RemoveBelow > 1 && youngestGone < day || oldestKept > day+day/cleaningSlices ||
			len(v.Cleanings) > cleaningSlices+2 {
			t.Fatalf("at minute %d, tombstones go below %d, with cleanings %v", n, pass.RemoveBelow, v.Cleanings)
		}
		v.CleanEnd, v.Cleanings = pass.End, pass.Cleanings(true, false)
		v.Cleanings[len(v.Cleanings)-1].At = v.Now
	}
}

func TestRepacks(t *testing.T) {
	unused := []model.UnusedObject{
		{WrittenAt: 3, UnusedFor: 30 * minute},
		{WrittenAt: 2, UnusedFor: 20 * minute},
		{WrittenAt: 1, UnusedFor: minute},
	}
	if due := Repacks(unused[1:], limits); len(due) > 0 {
		t.Errorf("%v are repacked before any is due", due)
	}
	if due, want := Repacks(unused, limits), []model.UnusedObject{unused[1], unused[0]}; !slices.Equal(due, want) {
		t.Errorf("%v are repacked, want %v", due, want)
	}
	set := NewSet()
	for at, want := range []bool{true, true, true, false} {
		if got := set.AddToRepack(Object{writtenAt: int64(at) * hour, span: 2 * hour}, limits); got != want {
			t.Errorf("an object of hour %d joins a repack that may span two: %v", at, got)
		}
	}
}
