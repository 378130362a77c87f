package compaction

import (
	"runtime/debug"
	"strconv"
	"testing"
)

func TestTheHeapLimitHasRoomForTheKeysOfAPass(t *testing.T) {
	const limit, budget = 1 << 40, 400 * keyShards * slotBytes
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	for variable, want := range map[string]int64{"": budget, "1TiB": 0} {
		t.Setenv("GOMEMLIMIT", variable)
		keys := newKeyMap(budget)
		for i := range 2 * budget / slotBytes {
			keys.put(strconv.AppendInt(nil, int64(i), 10), int64(i))
		}
		if raised := debug.SetMemoryLimit(-1) - limit; raised != want {
			t.Errorf("with GOMEMLIMIT=%q, a full map raised the limit by %d, want %d", variable, raised, want)
		}
		keys.release()
		if raised := debug.SetMemoryLimit(-1) - limit; raised != 0 {
			t.Errorf("with GOMEMLIMIT=%q, the limit stays %d higher after the pass", variable, raised)
		}
	}
}
