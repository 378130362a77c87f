package model

import (
	"time"

	"github.com/google/uuid"
)

// JournalBucket says that a session may have put journal objects in a bucket other than the main one.
type JournalBucket struct {
	Session SessionID
	// ID is that of the marker in the bucket. URL is how the session reached it, which other brokers may do otherwise.
	ID  uuid.UUID
	URL string
	// DeleteFailedAt is nil unless the bucket may hold objects of the session that were deleted everywhere else.
	DeleteFailedAt *time.Time
}

// SampledObject is an object that the journal needs, of a session that has journal buckets.
type SampledObject struct {
	Key string
	// WriterRunning says that the session holds its lease.
	WriterRunning bool
}
