package model

import "time"

// Object is a data object in the bucket, with its index object.
type Object struct {
	Key      string
	IndexKey string
	Size     int64
}

// ListedObject is an object that a listing of the bucket has shown.
type ListedObject struct {
	Key string
	// DataKey is Key, or for an index the key of its data.
	DataKey  string
	Writer   SessionID
	Modified time.Time
}

// Stray is an object that nothing in the database refers to.
type Stray struct {
	Key string
	Age time.Duration
	// Known says that its writer has a session's row, which the rest describes.
	Known, Fenced bool
	// AfterLease is how long after the end of that session's lease it was written.
	AfterLease time.Duration
}
