package journal

import (
	"slices"
	"time"
)

const (
	// assumedPutTime stands in for the store's latency until that has been measured.
	assumedPutTime = 100 * time.Millisecond
	// The latest putSamples PUTs are remembered.
	putSamples = 32
	// minHedgeMargin keeps the jitter of a fast store from causing hedges.
	minHedgeMargin = 20 * time.Millisecond

	// Each object earns a part of a hedge, which bounds what hedges add to the bill. At most hedgeBurst are saved up.
	objectsPerHedge = 8
	hedgeBurst      = 8
)

// hedger measures how long PUTs take, and decides when one is slow enough to be raced by a second. It is pure.
type hedger struct {
	recent [putSamples]time.Duration
	count  int
	// usual is the median of recent, and slow its 90th percentile.
	usual, slow time.Duration
	// debt counts the objects that have yet to pay for past hedges.
	debt int
}

func newHedger() hedger { return hedger{usual: assumedPutTime} }

// stored notes the time of the PUT that stored an object.
func (h *hedger) stored(took time.Duration) {
	h.recent[h.count%putSamples] = took
	h.count++
	sorted := slices.Sorted(slices.Values(h.recent[:min(h.count, putSamples)]))
	h.usual, h.slow = sorted[(len(sorted)-1)/2], sorted[(len(sorted)-1)*9/10]
	h.debt = max(h.debt-1, 0)
}

// hedgeAfter returns how long a PUT may take before it counts as slower than most.
func (h *hedger) hedgeAfter() time.Duration {
	if h.count == 0 {
		return never
	}
	// The more the times vary, as on a store that is overloaded, the less a slow PUT says about a second one.
	after := h.usual + max(h.usual/2, minHedgeMargin, 3*(h.slow-h.usual))
	if h.count < putSamples/4 {
		return 2 * after // The first few PUTs say little about the rest.
	}
	return after
}

// takeHedge reports whether the budget allows another hedge, and if so charges for it.
func (h *hedger) takeHedge() bool {
	if h.debt > (hedgeBurst-1)*objectsPerHedge {
		return false
	}
	h.debt += objectsPerHedge
	return true
}
