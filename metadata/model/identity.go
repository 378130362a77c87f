package model

import (
	"errors"
	"time"

	"github.com/google/uuid"
)

// ErrLostCommits means that Postgres has confirmed commits which it no longer has.
var ErrLostCommits = errors.New("the database has lost commits that it had confirmed")

// Progress is what Postgres has confirmed to a session.
type Progress struct {
	Session           SessionID
	Commits, Renewals int64
	// RenewedAt is by the wall clock, which also counts while a machine is suspended.
	RenewedAt time.Time
}

// OpenedSession is a session that is not fenced.
type OpenedSession struct {
	ID                 SessionID
	Place, PeerAddress string
	Draining           bool
	// Connected says that its broker has a connection to this database. A standby
	// cannot see its primary's connections, and says so of every session.
	Connected bool
	// RenewedElsewhere says that its lease was last renewed in a database of which this one is a copy.
	RenewedElsewhere bool
}

// What a restore or an adoption has lost may have used ids and epochs, so they go on this far above those that are known.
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

// QueueingSlack allows for garbage being dated by the start of its transaction,
// which may see changes that commit later, but by less than this.
const QueueingSlack = time.Minute

// BucketSerial is a point in the database's history that the bucket is told of.
// The zero value stands for a bucket that has none.
type BucketSerial struct {
	Number  int64
	Session SessionID
}
