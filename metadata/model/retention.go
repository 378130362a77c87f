package model

// LogHead is what retention needs to know of a partition that has segments.
type LogHead struct {
	Partition int64
	Name      string
	Index     int32
	// Overrides are the topic's settings as stored, its default retention included.
	Overrides           map[string]string
	LogStart, StableEnd int64
	// Bytes adds up the segments. It is 0 unless the topic sets retention.bytes.
	Bytes int64
	// Now is the database's time, in Unix milliseconds.
	Now   int64
	First DatedSegment
	// FirstTimestamp is that of the log's first record, or UnknownTimestamp.
	FirstTimestamp int64
	// Importing says that only the log's source may move its start.
	Importing bool
}

// UnknownTimestamp stands for the timestamp of a record that has not been read.
const UnknownTimestamp = -1

// FirstRecord is the timestamp of the first record of a log that starts at LogStart.
type FirstRecord struct {
	Partition, LogStart, Timestamp int64
}

// LogStart is an offset below which a partition's records are to go.
type LogStart struct {
	Partition, Offset int64
	// Overrides are the topic's stored settings, under which retention chose the offset.
	Overrides map[string]string
}
