package model

import (
	"time"

	"github.com/varvelog/varve/metadata/topicconfig"
)

// DatedSegment is a segment with what the background jobs plan by.
type DatedSegment struct {
	Segment
	// FirstWrittenAt and WrittenAt are the times of its first and last checkpoint.
	FirstWrittenAt, WrittenAt int64
	// Postponed says that a job has lately found its object damaged.
	Postponed bool
}

// Cleaning is a pass of key compaction that left tombstones or markers at
// offsets from From on.
type Cleaning struct {
	From, At int64
	Markers  bool
}

// Survey is the state of a partition that decides whether to rewrite it.
type Survey struct {
	Partition int64
	Topic     TopicID
	Name      string
	Index     int32
	Config    topicconfig.Config

	LogStart, StableEnd, TieredEnd int64
	CleanEnd, TrimmedTo            int64
	Cleanings                      []Cleaning
	// UntrimmedSince is 0 unless the first segment is known to hold deleted records.
	UntrimmedSince int64
	Now            int64
	Seen           string
}

// Settled says that a partition, as surveyed, needs nothing before DueAt. With
// a DueAt of 0, time alone will not change that.
type Settled struct {
	Survey
	DueAt int64
}

// Swap replaces adjoining segments of one partition by one that covers the same
// offsets, in a new object.
type Swap struct {
	Inputs []DatedSegment
	Output Segment
	Object Object
	// DroppedAborts are the offsets of the abort markers that Output lacks.
	DroppedAborts []int64
}

// LivePack is an object that segments share.
type LivePack struct {
	Key  string
	Size int64
	Age  time.Duration
}
