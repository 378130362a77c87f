package producers

import (
	"runtime"
	"testing"
	"time"
)

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// At this rate, 20,000 producers in each of 100 partitions take under 160 MiB.
func TestAShortLivedProducerTakesLittleMemory(t *testing.T) {
	const count, mostEach = 20_000, 80
	table, now, before := newTable(0), time.Now().UnixMilli(), heapInUse()
	for id := range int64(count) {
		batch := twoRecords(id, 0, 2*id)
		table.Appended(batch, now)
		table.Committed(batch, now)
	}
	if each := (heapInUse() - before) / count; each > mostEach {
		t.Errorf("a producer takes %d bytes, want at most %d", each, mostEach)
	}
	table.Expire(now + 48*time.Hour.Milliseconds())
	if left := heapInUse() - before; left > count {
		t.Errorf("%d bytes stay in use once all are forgotten", left)
	}
	runtime.KeepAlive(table)
}
