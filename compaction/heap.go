package compaction

import (
	"math"
	"os"
	"runtime/debug"
	"sync"
)

var heapLimitMu sync.Mutex

// moveHeapLimit adds bytes to the Go heap's limit, unless GOMEMLIMIT has set it or there is none.
//
// A broker sets that limit from the budgets that it always has. The keys of a pass
// can take more than it leaves free, and the garbage collector would then run without
// pause. They count only while they are held, since garbage would fill a limit that
// always had room for them.
func moveHeapLimit(bytes int64) {
	heapLimitMu.Lock()
	defer heapLimitMu.Unlock()
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit + bytes)
	}
}
