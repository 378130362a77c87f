package limit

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
	// baseBytes is 0 unless AimHeapAt has been called.
	baseBytes int64
	// covered is how many connections the limit allows for. It stays within a step of open.
	open, covered int64
}

// AimHeapAt sets Go's soft memory limit to that many bytes, plus what the open connections take from then on. Under a
// fixed limit, thousands of connections would leave no room for garbage, and the collector would never rest.
func AimHeapAt(bytes int64) {
	heap.Lock()
	defer heap.Unlock()
	heap.baseBytes = bytes
	applyHeapLimit()
}

// CountConnection counts a connection towards the limit of AimHeapAt, until closed is called.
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
		applyHeapLimit()
	}
}

func applyHeapLimit() {
	if heap.baseBytes > 0 {
		debug.SetMemoryLimit(heap.baseBytes + heap.covered*connectionBytes)
	}
}
