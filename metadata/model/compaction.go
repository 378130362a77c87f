package model

import "github.com/varvelog/varve/metadata/topicconfig"

// DatedSegment is a segment's row with the extra columns that the background jobs need.
type DatedSegment struct {
	Segment
	// FirstWrittenAt and WrittenAt are the times of its first and last checkpoint, in Unix milliseconds.
	FirstWrittenAt, WrittenAt int64
	// Rewritten says that a background job wrote it, and not a checkpoint.
	Rewritten bool
	// ObjectWrittenAt is the newest WrittenAt that its object has held.
	ObjectWrittenAt int64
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
	Topic     TopicID
	Name      string
	Index     int32
	Leader    SessionID
	Config    topicconfig.Config
	// Importing says that the log must stay as its source has it.
	Importing bool

	// StableEnd is the last stable offset as of the last checkpoint.
	LogStart, StableEnd, TieredEnd int64
	// CleanEnd is how far key compaction has come. No segment holds a record below TrimmedTo.
	CleanEnd, TrimmedTo int64
	Cleanings           []Cleaning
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
	// FirstTimestamp is that of Output's first batch that is not a marker, or UnknownTimestamp.
	FirstTimestamp int64
	// TrimmedTo is the log start if the inputs began below it, and otherwise 0. Output has no record below it.
	TrimmedTo int64
	// DroppedAborts are the offsets of the abort markers that Output lacks.
	DroppedAborts []int64
}

// These stand for the time at which merging next looks at an object.
const (
	// MergeUnscheduled is that of a new object, which is looked at at once.
	MergeUnscheduled = 0
	MergeNever       = -1
)

// StoredObject is a data object that holds a segment.
type StoredObject struct {
	Key  string
	Size int64
	// CreatedAt is when a checkpoint or a rewrite recorded it, in Unix milliseconds.
	CreatedAt int64
}

// UnusedObject is a data object of which some bytes are no longer in the log.
type UnusedObject struct {
	StoredObject
	// WrittenAt is the time of its newest checkpoint, and UnusedFor how long it has had such bytes, in milliseconds.
	WrittenAt, UnusedFor int64
}

// OffsetRange is a partition's offsets from Base up to End.
type OffsetRange struct {
	Partition, Base, End int64
}
