package memory_test

import (
	"runtime/debug"
	"testing"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/testkit/must"
)

func TestTheHeapLimitFollowsTheConnections(t *testing.T) {
	const base, connections = 400 << 20, 10_000
	current := func() int64 { return debug.SetMemoryLimit(-1) }
	original := current()
	defer debug.SetMemoryLimit(original)
	defer memory.SetHeapLimit(0)

	var closers []func()
	for range connections {
		closers = append(closers, memory.CountConnection())
	}
	must.Equal(t, "a limit that the operator has set", original, current())
	memory.SetHeapLimit(base)
	must.Equal(t, "the limit with the connections", base+connections*32<<10, current())
	for _, closed := range closers {
		closed()
	}
	must.Equal(t, "the limit without them", base, current())
}
