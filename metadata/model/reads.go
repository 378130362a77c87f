package model

// LogOffset is an offset in the partition that has this id.
type LogOffset struct {
	Partition int64
	Offset    int64
}

// TimeQuery asks for the first segment that ends above an offset and holds a timestamp of at least Timestamp.
type TimeQuery struct {
	LogOffset
	Timestamp int64
}

// PlacedSegment is a segment's row, with what a reader needs to plan its GETs.
type PlacedSegment struct {
	Segment
	// ObjectSize is that of the whole data object.
	ObjectSize int64
	// WrittenAt is when the newest of its records were checkpointed, in Unix milliseconds.
	WrittenAt int64
}

// AbortQuery asks for the checkpointed aborts that overlap the offsets from Base to End, for a reader that already
// holds those records.
type AbortQuery struct {
	Partition int64
	Base, End int64
	// Read are the segments that the records came from. It is empty if they did not come from the bucket.
	Read []Segment
}

// AbortAnswer has the aborts in the order of their markers, or an error.
type AbortAnswer struct {
	Aborts []Abort
	Err    error
}
