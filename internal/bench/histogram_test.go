package bench

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestQuantilesAreNeverLowAndUnderOnePercentHigh(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		micros := rapid.SliceOfN(rapid.Int64Range(0, time.Hour.Microseconds()), 1, 300).Draw(t, "micros")
		var halves [2]histogram
		for i, m := range micros {
			halves[i%2].add(time.Duration(m) * time.Microsecond)
		}
		halves[0].merge(&halves[1])
		slices.Sort(micros)
		for _, share := range []float64{0.5, 0.9, 0.99, 1} {
			want := micros[int(math.Ceil(share*float64(len(micros))))-1]
			if got := halves[0].quantile(share).Microseconds(); got < want || got > want+want/100+1 {
				t.Fatalf("quantile %v is %d µs, want %d", share, got, want)
			}
		}
	})
}

func TestDurationsOutsideTheHistogramAreKept(t *testing.T) {
	var h histogram
	h.add(-time.Second)
	h.add(100 * time.Hour)
	if got := h.latency(); got.P50 > 0.001 || got.Max != 100*3600*1000 {
		t.Errorf("got %+v, want a p50 of 0 and a max of 100 hours", got)
	}
}
