package metadata

import (
	"runtime"
	"testing"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// The test is not parallel, since it measures the heap.
func TestALargeCheckpointLeavesNoBufferBehind(t *testing.T) {
	const size = 16 << 20
	f := newGroupFixture(t)
	session, err := f.OpenSession(t.Context(), Registration{Lease: time.Minute})
	f.ok(err)
	defer session.Disconnect()
	heapInUse := func() int64 {
		var stats runtime.MemStats
		// It takes two collections to empty a sync.Pool.
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}

	before := heapInUse()
	recorded, err := f.Checkpoints.Record(
		t.Context(),
		[]model.Object{{Key: "data", IndexKey: "index"}},
		[]model.PartitionCheckpoint{{
			Segment:   model.Segment{Partition: 1, End: 1, ObjectKey: "data"},
			Producers: model.ProducerState{Snapshot: make([]byte, size)},
		}},
	)
	if !recorded[1] {
		t.Fatalf("the checkpoint was not recorded: %v", err)
	}
	if kept := heapInUse() - before; kept > size/4 {
		t.Errorf("%d bytes stay in use after a checkpoint of %d", kept, size)
	}
}
