package keys

import (
	"runtime/debug"
	"strconv"
	"testing"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/testkit/must"
)

func TestTheHeapLimitAllowsForTheKeysOfAPass(t *testing.T) {
	const base, budget = 1 << 40, 400 * keyShards * slotBytes
	raised := func() int64 { return debug.SetMemoryLimit(-1) - base }
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	defer memory.SetHeapLimit(0)
	memory.SetHeapLimit(base)
	// Other tests' maps may still be counted.
	before := raised()

	keys := newKeyMap(budget)
	for i := range 2 * budget / slotBytes {
		keys.put(strconv.AppendInt(nil, int64(i), 10), int64(i))
	}
	must.Equal(t, "the allowance for a full map", budget, raised()-before)

	var closers []func()
	for range 1000 {
		closers = append(closers, memory.CountConnection())
	}
	for _, closed := range closers {
		closed()
	}
	must.Equal(t, "the allowance once connections have come and gone", budget, raised()-before)
	keys.release()
	must.Equal(t, "the allowance after the pass", 0, raised()-before)
}
