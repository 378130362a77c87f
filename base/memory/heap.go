package memory

import (
	"runtime/debug"
	"sync"
)

const (
	// connectionBytes is about what a connection takes outside the budgets: its stacks, its buffer and a
	// waiting Fetch.
	connectionBytes = 32 << 10
	// connectionsPerStep keeps changes of the limit rare, since each one pauses the process.
	connectionsPerStep = 250
)

// heap is the state behind Go's soft memory limit, of which a process has one. The limit follows memory that comes and
// goes. A fixed limit would be either too tight, so that the collector never rests, or so loose that garbage fills it.
var heap struct {
	sync.Mutex
	// baseBytes is 0 unless SetHeapLimit has been called.
	baseBytes int64
	// covered is how many connections the limit allows for. It stays within a step of open.
	open, covered int64
	// heldBytes is the sum of the calls of CountBytes.
	heldBytes int64
}

// SetHeapLimit sets Go's soft memory limit to that many bytes, plus what CountBytes and CountConnection have counted.
// Until it is called, the package leaves the limit alone.
func SetHeapLimit(bytes int64) {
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
