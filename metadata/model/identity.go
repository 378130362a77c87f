package model

import (
	"time"

	"github.com/google/uuid"
)

// After a restore or an adoption, producer ids and leader epochs go on this far above the highest that are known,
// because the commits that were lost may have used higher ones.
const (
	ProducerIDLeap  = 1 << 40
	LeaderEpochLeap = 1 << 20
)

// Identity ties a database to its bucket prefix and its brokers to each other.
type Identity struct {
	ClusterID uuid.UUID
	// Incarnation rises with each restore from the bucket.
	Incarnation int64
	// BucketBound says that a bucket already holds this cluster's marker.
	BucketBound bool
	PeerSecret  []byte
}

// QueueingSlack is a margin for the age of garbage. Garbage is dated by the start of the transaction that queues it.
// That transaction may see changes which committed after its start, but by less than this.
const QueueingSlack = time.Minute

// BucketSerial is a point in the database's history that is also written to the bucket. A database that lacks the
// bucket's newest serial has gone back in time. The zero value stands for a bucket that has none.
type BucketSerial struct {
	Number  int64
	Session SessionID
}
