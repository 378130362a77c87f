package model

import "errors"

// Abort is an aborted transaction in one partition: the producer's batches from FirstOffset up to the marker.
type Abort struct {
	ProducerID   int64
	FirstOffset  int64
	MarkerOffset int64
}

// ErrRemoved means that the offsets have left the log, and their aborts may have too.
var ErrRemoved = errors.New("the records have been removed")

// ErrRewritten means that a segment has been replaced, and its aborts may have gone with it.
var ErrRewritten = errors.New("the segment has been rewritten")

// Segment is the row of a run of one partition's batches. Position and Size say where they lie in the data object, and
// IndexPosition and IndexSize where their index lies in the index object that goes with it.
type Segment struct {
	Partition int64
	Base, End int64
	// Generation counts the rewrites that have removed records, and an import with gaps counts as one. From 1 on,
	// offsets may be missing.
	Generation               int32
	MaxTimestamp             int64
	ObjectKey                string
	Position, Size           int64
	IndexPosition, IndexSize int64
}
