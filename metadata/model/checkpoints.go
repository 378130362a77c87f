package model

// PartitionCheckpoint is one partition's part of a checkpoint: the segment that continues its log in the bucket, and
// its state at the end of that segment.
type PartitionCheckpoint struct {
	Segment
	Epoch            int32
	LastStableOffset int64
	Producers        ProducerState
	// FirstTimestamp is that of the segment's first batch that is not a marker, or UnknownTimestamp.
	FirstTimestamp int64
	// Aborts are those whose marker lies in the segment.
	Aborts []Abort
	// ReplayFrom is the journal id at which a takeover can start to look for batches above the segment.
	ReplayFrom int64
}

// UnknownEpoch is the leader epoch of offsets that a restore brought back, or that were written before Postgres kept a
// history of epochs.
const UnknownEpoch = -1

// OffsetEpoch is an offset of a partition, and the leader epoch that wrote it or will write it.
type OffsetEpoch struct {
	Partition, Offset int64
	Epoch             int32
}

// ProducerState is what a checkpoint stores of one partition's producers.
type ProducerState struct {
	// Snapshot replaces the last one. If a producer is also in the archive, its state in the snapshot counts.
	Snapshot []byte
	// Archive has the parts to add to the partition's archive, which is emptied first if ReplacesArchive is set.
	Archive         [][]byte
	ReplacesArchive bool
	// A producer whose id is below ForgottenBelow may have written to the partition and been forgotten.
	ForgottenBelow int64
}

// Size returns how many bytes the state sends to Postgres.
func (p ProducerState) Size() int {
	size := len(p.Snapshot)
	for _, part := range p.Archive {
		size += len(part)
	}
	return size
}

// StoredProducers is a partition's snapshot of its producers, or one part of its archive.
type StoredProducers struct {
	Partition      int64
	ForgottenBelow int64
	Archived       bool
	Data           []byte
}

// Checkpoint is a partition's last checkpoint, as a takeover reads it from the partition's row.
type Checkpoint struct {
	Leadership
	TieredEnd int64
	// LongestAbort is the most offsets that a checkpointed abort spans, or 0 if there has been none.
	LongestAbort int64
	ReplayFrom   int64
	// ReleasedEnd is where the log ended when a leader last released it.
	ReleasedEnd int64
}

// Takeover is what a new leader needs to rebuild the logs of some partitions.
type Takeover struct {
	Checkpoints map[int64]Checkpoint
	// Journal holds the ranges above the checkpoints, in commit order.
	Journal []JournalRow
}
