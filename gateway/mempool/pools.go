package mempool

import (
	"runtime"

	"github.com/varvelog/varve/base/memory"
)

const (
	// AllowanceBytes is what a connection may hold for each purpose without reserving it in a pool.
	AllowanceBytes = 16 << 10
	// ElementBytes is about what an element of a request, such as a partition, takes once it is decoded and answered.
	ElementBytes = 256
	// RequestBytes is about what a request takes besides its elements.
	RequestBytes = 1 << 10
	// maxSmallBytes is the largest reservation that goes to the small pool of a Pair.
	maxSmallBytes = 256 << 10
)

// Pools are the memory pools that a broker's connections share. A request passes through them in the order of the
// fields. To avoid deadlock, it may hold memory in one pool while it waits for a later one, but never for an earlier.
//
// Some requests wait for a long time by design: a Fetch for records, a JoinGroup or SyncGroup for the other members, a
// throttled response for its quota, and a forwarded request for any of these. Such a wait is not a stall, and never
// costs the client its connection. In return, the request first frees what it can, and leaves every pool that others
// may wait for.
type Pools struct {
	// Frames holds requests that are being read.
	Frames Pair
	// Relayed holds the messages in which other brokers relay batches. They must not wait for Frames, whose requests
	// may be waiting for those brokers.
	Relayed Pair
	// Waiting holds what requests keep during a long wait. Nobody waits for this pool: a request that does not fit is
	// answered early.
	Waiting Pair
	// Requests holds requests that are being served. Small fetches have a pool of their own in Fetches, so that a
	// producer never queues behind the consumers that it has woken.
	Requests, Fetches Pair
	// PlanRequests takes the place of Fetches for the requests in which other brokers ask for plans. Those must not
	// wait for Fetches, whose requests may be waiting for those brokers.
	PlanRequests  Pair
	Decompression *Pool
	// Plans holds the answers of leaders in other zones, while a Fetch reads what they refer to.
	Plans     Pair
	Responses Pair
}

// NewPools returns empty pools, with the sizes that package memory gives.
func NewPools() *Pools {
	requests := newPair("request-memory", memory.SmallRequests, memory.LargeRequests)
	cores := int64(max(4, runtime.GOMAXPROCS(0)))
	return &Pools{
		Frames:        newPair("frame-memory", memory.SmallFrames, memory.LargeFrames),
		Relayed:       newPair("frame-memory", memory.SmallRelayedFrames, memory.LargeRelayedFrames),
		Waiting:       newPair("request-memory", memory.SmallWaitingRequests, memory.LargeWaitingRequests),
		Requests:      requests,
		Fetches:       Pair{Small: New("request-memory", memory.SmallFetches), Large: requests.Large},
		PlanRequests:  newPair("request-memory", memory.SmallPlanRequests, memory.LargePlanRequests),
		Decompression: New("decompression-memory", cores*memory.DecompressionPerCore),
		Plans:         newPair("response-memory", memory.SmallPlans, memory.LargePlans),
		Responses:     newPair("response-memory", memory.SmallResponses, memory.LargeResponses),
	}
}

// Pair is two pools with one purpose, so that small messages never wait behind large ones.
type Pair struct{ Small, Large *Pool }

func newPair(name string, small, large int64) Pair {
	return Pair{Small: New(name, small), Large: New(name, large)}
}

// For returns the pool for a reservation of that size.
func (p Pair) For(bytes int64) *Pool {
	if bytes <= maxSmallBytes {
		return p.Small
	}
	return p.Large
}
