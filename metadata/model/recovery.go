package model

import "errors"

// Span is a range of a partition's offsets, with the topic's name for reports.
type Span struct {
	Topic     string
	Partition int32
	Base, End int64
}

// GapOrOverlap is a place where a partition's segments and journal ranges do not adjoin.
type GapOrOverlap struct {
	Span
	// Overlap says that the offsets are held twice. Otherwise nothing holds them.
	Overlap bool
}

// Reference is an object key that the database knows.
type Reference struct {
	Key string
	// Needed is false for an object that may be absent: garbage, or a catalog that is being uploaded.
	Needed bool
	// Size is -1 where the database does not know it.
	Size int64
}

// Refusals to restore into a database.
var (
	ErrInUse    = errors.New("the database is in use")
	ErrNotEmpty = errors.New("the database is not empty")
)

// Restoration is everything that a restore puts into an empty database. Every partition starts at the catalog's
// MaxLeaderEpoch, and every producer below its NextProducerID counts as forgotten.
type Restoration struct {
	Catalog    Catalog
	CatalogKey string
	Partitions []RestoredPartition
	Objects    []Object
	Garbage    []string
	// Leftovers are objects that are deleted only after a week, since they may hold lost records.
	Leftovers []string
	// JournalBuckets says which journal buckets hold leftovers, and of which sessions.
	JournalBuckets []JournalBucket
}

// RestoredPartition is a partition as of the end of its segments.
type RestoredPartition struct {
	CatalogPartition
	Topic          TopicID
	Index          int32
	End, StableEnd int64
	ProducerState  []byte
	// Segments are in order. Their Partition, FirstWrittenAt and Postponed are ignored.
	Segments []DatedSegment
	Aborts   []Abort
	// Unfinished are the producers whose transactions the leader is to abort.
	Unfinished []Producer
}
