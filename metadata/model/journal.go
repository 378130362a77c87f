package model

// Range is one partition's run of whole batches within a flush.
type Range struct {
	Partition int64
	Base, End int64
	Size      int32
}

// Flush is one journal commit. Its ranges' bytes follow one another in Data or, if that is nil, in the object.
type Flush struct {
	Ranges    []Range
	Data      []byte
	ObjectKey string
	// Clears are the transactions whose markers the flush holds. The commit records that those are no longer owed.
	Clears []TransactionPartition
}
