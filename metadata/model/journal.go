package model

import "time"

// The versions of a journal row. See docs/format/journal.md.
const (
	// JournalFormat is the version that is written.
	JournalFormat = 2
	// FirstJournalFormat is that of the first release, whose rows have no summaries.
	FirstJournalFormat = 1
)

// JournalObjectLifetime is how long a journal object is kept for pointers that have yet to commit, unless its writer
// says that there will be none.
const JournalObjectLifetime = 15 * time.Minute

// Range is one partition's offsets within a flush.
type Range struct {
	Partition int64
	Base, End int64
	Size      int32
	// Summary describes the range's batches, and says where their bytes are. Package journal encodes it.
	Summary []byte
}

// Flush is one journal commit.
type Flush struct {
	Ranges []Range
	// Data holds the batches that are inline, and Objects are the keys of the objects that hold the others.
	Data    []byte
	Objects []string
	// Clears are the transactions whose markers the flush holds. The commit records that those are no longer owed.
	Clears []TransactionPartition
}

// JournalRow is a committed flush without its bytes, and with only the ranges that a takeover needs.
type JournalRow struct {
	ID     int64
	Format int16
	// InlineSize counts all the row's inline bytes, needed or not.
	InlineSize int64
	// A row of the first format has one object or inline bytes, and never both.
	Objects []string
	Ranges  []PlacedRange
}

// PlacedRange is a range of a committed flush.
type PlacedRange struct {
	Range
	// Position counts the bytes of the ranges before it. In the first format, that is where its own bytes begin.
	Position int64
}
