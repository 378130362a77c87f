package model

import (
	"time"

	"github.com/varvelog/varve/metadata/topicconfig"
)

// DatedSegment is a segment's row with the extra columns that the background jobs need.
type DatedSegment struct {
	Segment
	// FirstWrittenAt and WrittenAt are the times of its first and last checkpoint, in Unix milliseconds.
	FirstWrittenAt, WrittenAt int64
	// Postponed says that a job has lately found its object damaged.
	Postponed bool
}

// Cleaning records that a pass of key compaction, which ended at the time At, left tombstones or transaction markers at
// offsets from From on. A later pass removes them once delete.retention.ms has passed. Markers says that there are
// markers among them.
type Cleaning struct {
	From, At int64
	Markers  bool
}

// CompactionState is what decides whether a partition's segments need rewriting. Times are in Unix milliseconds.
type CompactionState struct {
	Partition int64
	Name      string
	Index     int32
	Config    topicconfig.Config

	// StableEnd is the last stable offset as of the last checkpoint.
	LogStart, StableEnd, TieredEnd int64
	// CleanEnd is how far key compaction has come. No segment holds a record below TrimmedTo.
	CleanEnd, TrimmedTo int64
	Cleanings           []Cleaning
	// UntrimmedSince is when the first segment was found to hold records below the log start, or 0.
	UntrimmedSince int64
	// Now is the database's time.
	Now int64
	// Fingerprint changes whenever something happens to the partition that could give it work.
	Fingerprint string
	// DueAt is set by the job that examines the state. It is when to look again even if nothing changes, or 0.
	DueAt int64
}

// Swap replaces adjoining segments of one partition by one that covers the same offsets, in a new object.
type Swap struct {
	Inputs []DatedSegment
	Output Segment
	Object Object
	// DroppedAborts are the offsets of the abort markers that Output lacks.
	DroppedAborts []int64
}

// LivePack is a pack that still holds a segment.
type LivePack struct {
	Key  string
	Size int64
	Age  time.Duration
}
