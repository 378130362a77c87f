// Package model has the types that describe a cluster: topics, leaders, segments, groups and transactions, and the
// errors that the stores of package metadata return. It is plain data with no SQL, so pure code can import it.
//
// Offset ranges are half-open: they include their first offset and exclude their end.
package model
