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

// UnreferencedObject is an object that nothing in the database refers to.
type UnreferencedObject struct {
	Key string
	Age time.Duration
	// Known says that the database has a row for the session that wrote it. Fenced and AfterLease come from that row.
	Known, Fenced bool
	// AfterLease is how long after the end of that session's lease it was written.
	AfterLease time.Duration
}
