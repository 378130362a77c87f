// Package memory owns a broker's memory budgets. It has the size of every budget that the whole process shares, and it
// sets Go's soft memory limit to match. The part that uses a budget enforces it, and makes its callers wait when the
// budget is full. A bound on a single request, statement or object is not a budget, and stays beside its code.
//
// docs/reference/limits.md describes the budgets for operators.
package memory

// Budgets are the budgets that an operator can set, in bytes.
type Budgets struct {
	// Cache holds the blocks that were read from the bucket (--cache-size).
	Cache int64
	// ProduceBuffer holds the batches that wait for their commit (--produce-buffer).
	ProduceBuffer int64
	// Producers holds the state of idempotent and transactional producers (--producer-memory).
	Producers int64
	// CompactionKeys holds the map of keys while a partition is being compacted (--compaction-memory).
	CompactionKeys int64
}

// DefaultBudgets returns the defaults of the flags.
func DefaultBudgets() Budgets {
	return Budgets{Cache: 128 << 20, ProduceBuffer: 96 << 20, Producers: 128 << 20, CompactionKeys: 256 << 20}
}

// HeapLimit returns the heap size that a broker with these budgets usually fits in. It is less than the sum of all
// budgets, because they are never all full at once. Compaction keys are added by CountBytes while they are in use.
func (b Budgets) HeapLimit() int64 {
	// This allowance includes the default budget for producers.
	const everythingElse = 192 << 20
	return b.Cache + b.ProduceBuffer + everythingElse + max(b.Producers-DefaultBudgets().Producers, 0)
}

// These budgets are shared by all connections. Small messages have budgets of their own, so that they never wait
// behind large ones.
const (
	// Frames are the requests that are being read from their sockets.
	SmallFrames = 32 << 20
	LargeFrames = 128 << 20
	// Relayed frames bring batches from brokers in other zones, and wait for their offsets.
	SmallRelayedFrames = 8 << 20
	LargeRelayedFrames = 16 << 20
	// Requests are decoded and being served. Small Fetch requests are counted apart, in SmallFetches.
	SmallRequests = 16 << 20
	LargeRequests = 64 << 20
	SmallFetches  = 16 << 20
	// Waiting requests are parked for a long time, such as a Fetch that waits for records.
	SmallWaitingRequests = 64 << 20
	LargeWaitingRequests = 16 << 20
	// Plan requests have come from brokers in other zones, and are being answered.
	SmallPlanRequests = 8 << 20
	LargePlanRequests = 16 << 20
	// Plans have come from leaders in other zones, and are being turned into responses.
	SmallPlans = 8 << 20
	LargePlans = 24 << 20
	// Responses are being written to their sockets.
	SmallResponses = 32 << 20
	LargeResponses = 64 << 20
	// DecompressionPerCore is for the batches that are being decompressed to be checked.
	DecompressionPerCore = 17 << 20
)

const (
	// UnwrittenHotSegments holds committed batches while the local disk refuses them.
	UnwrittenHotSegments = 64 << 20
	// CachePerJournalCache is how many times larger Budgets.Cache is than the cache of journal objects, which comes on
	// top of it. That stays empty in a cluster without zones.
	CachePerJournalCache = 2
	// GroupState holds the members and assignments of the groups that the broker coordinates.
	GroupState = 128 << 20
	// QueuedOffsets holds the offset commits that wait for Postgres.
	QueuedOffsets = 32 << 20
)
