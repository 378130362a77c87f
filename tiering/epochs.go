package tiering

import (
	"context"
	"sync/atomic"

	"github.com/varvelog/varve/metadata"
)

// epochHistory is what a leader knows of the epochs before its own.
type epochHistory struct {
	// restores is set before the partition serves, and never changes.
	restores []metadata.RestorePoint
	// start is the log start whose epoch was last looked up, or nil.
	start atomic.Pointer[metadata.OffsetEpoch]
}

// beginEpochs records where the rebuilt logs end, which is where their leader
// epochs begin, and returns their restore points. If it cannot, the rebuilds fail.
func (l *Log) beginEpochs(
	ctx context.Context, partitions []*Partition, rebuilds map[int64]*rebuild,
) map[int64][]metadata.RestorePoint {
	var starts []metadata.OffsetEpoch
	for _, p := range partitions {
		// Epoch 0 begins at offset 0, and follows no restore.
		if r := rebuilds[p.seat.ID]; r.err == nil && p.seat.Epoch > 0 {
			starts = append(starts, metadata.OffsetEpoch{Partition: p.seat.ID, Offset: r.end, Epoch: p.seat.Epoch})
		}
	}
	if len(starts) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, takeoverRead)
	defer cancel()
	restores, err := l.member.Session().BeginEpochs(ctx, starts)
	for _, start := range starts {
		rebuilds[start.Partition].err = err
	}
	return restores
}
