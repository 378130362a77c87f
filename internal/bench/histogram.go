package bench

import (
	"math"
	"math/bits"
	"time"
)

// Each doubling of time has 128 buckets, so a percentile is less than 1% too high.
const (
	precisionBits = 7
	longestBits   = 32 // of microseconds: over an hour
)

// histogram counts durations in a fixed space.
type histogram struct {
	counts  [(longestBits - precisionBits + 1) << precisionBits]int64
	total   int64
	longest time.Duration
}

func (h *histogram) add(d time.Duration) {
	micros := uint64(min(max(d.Microseconds(), 0), 1<<longestBits-1))
	shift := max(bits.Len64(micros)-precisionBits-1, 0)
	h.counts[shift<<precisionBits+int(micros>>shift)]++
	h.total++
	h.longest = max(h.longest, d)
}

func (h *histogram) merge(other *histogram) {
	for i, count := range &other.counts {
		h.counts[i] += count
	}
	h.total += other.total
	h.longest = max(h.longest, other.longest)
}

// quantile returns a time that at least that share of the durations did not exceed.
func (h *histogram) quantile(share float64) time.Duration {
	left := int64(math.Ceil(share * float64(h.total)))
	for i, count := range &h.counts {
		if left -= count; left <= 0 {
			shift := max(i>>precisionBits-1, 0)
			return min(time.Duration(i-shift<<precisionBits+1)<<shift*time.Microsecond, h.longest)
		}
	}
	return h.longest
}

// latency returns nil if nothing was timed.
func (h *histogram) latency() *Latency {
	if h.total == 0 {
		return nil
	}
	millis := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	return &Latency{
		P50: millis(h.quantile(0.5)), P90: millis(h.quantile(0.9)), P99: millis(h.quantile(0.99)),
		P999: millis(h.quantile(0.999)), Max: millis(h.longest),
	}
}
