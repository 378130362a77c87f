package model

// Range is one partition's run of whole batches within a flush.
type Range struct {
	Partition int64
	Base, End int64
	Size      int32
}

// Flush is one journal commit. Its ranges' bytes follow one another in Data or,
// if Data is nil, in the object at ObjectKey.
type Flush struct {
	Ranges    []Range
	Data      []byte
	ObjectKey string
	// Clears are the transactions whose markers the flush holds.
	Clears []TransactionPartition
}
