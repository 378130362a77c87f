// Package heaplimit is the one owner of Go's soft memory limit. The limit follows
// memory that comes and goes. A fixed one would either leave no room for garbage,
// so that the collector never rests, or have spare room that garbage fills.
package heaplimit

import (
	"runtime/debug"
	"sync"
)

const (
	// connectionBytes is about what a connection takes outside the rooms: its stacks, its buffer and a waiting Fetch.
	connectionBytes = 32 << 10
	// connectionsPerStep keeps changes of the limit rare, since each one pauses the process.
	connectionsPerStep = 250
)

// heap is the state behind Go's soft memory limit, of which a process has one.
var heap struct {
	sync.Mutex
	// baseBytes is 0 unless SetBase has been called.
	baseBytes int64
	// covered is how many connections the limit allows for. It stays within a step of open.
	open, covered int64
	// heldBytes is the sum of the calls of CountBytes.
	heldBytes int64
}

// SetBase sets the limit to that many bytes, plus all that is counted. Until it is
// called, the package leaves the limit alone.
func SetBase(bytes int64) {
	heap.Lock()
	defer heap.Unlock()
	heap.baseBytes = bytes
	apply()
}

// CountBytes counts memory that is held for a while towards the limit. A negative change gives it back.
func CountBytes(change int64) {
	heap.Lock()
	defer heap.Unlock()
	heap.heldBytes += change
	apply()
}

// CountConnection counts a connection towards the limit, until closed is called.
func CountConnection() (closed func()) {
	addConnections(1)
	return func() { addConnections(-1) }
}

func addConnections(change int64) {
	heap.Lock()
	defer heap.Unlock()
	heap.open += change
	if gap := heap.open - heap.covered; max(gap, -gap) >= connectionsPerStep {
		heap.covered = heap.open
		apply()
	}
}

func apply() {
	if heap.baseBytes > 0 {
		debug.SetMemoryLimit(heap.baseBytes + heap.covered*connectionBytes + heap.heldBytes)
	}
}
