package model

import (
	"errors"
	"time"

	"github.com/google/uuid"
)

// ErrFenced means that the session has ended for good, or no longer leads what it tried to write to.
var ErrFenced = errors.New("fenced by another broker")

// These are the reasons for which a broker refuses to use a database.
var (
	// ErrNotDurable means that Postgres is set up so that a power cut would lose what it has confirmed.
	ErrNotDurable = errors.New("a power cut would lose acknowledged records")
	// ErrLoginRefused means that Postgres does not accept the user or the password.
	ErrLoginRefused = errors.New("refused the login")
	// ErrSchemaTooNew means that a later Varve has changed the schema in a way that this binary cannot follow.
	ErrSchemaTooNew = errors.New("the database's schema does not admit this version of Varve")
	// ErrLostCommits means that Postgres has confirmed commits which it no longer has.
	ErrLostCommits = errors.New("the database has lost commits that it had confirmed")
)

// SessionID names one life of one broker. The zero value means nobody.
type SessionID = uuid.UUID

// Broker is a session that has joined and is not fenced.
type Broker struct {
	Session     SessionID
	NodeID      int32
	Addresses   []string
	PeerAddress string
	Draining    bool
	// Lapsed says that the lease has run out, so the broker may be dead.
	Lapsed bool
	// InlineDemand is how many bytes a second it would like to commit inline.
	InlineDemand int64
	// Settings is nil for a broker of the first release.
	Settings *BrokerSettings
	// Zone is the one in its Settings, or "" if it has none. Compare zones with SameZone or DifferentZones.
	Zone string
}

// BrokerSettings are the flags of one broker that the others take into account, so that brokers may differ in them
// while they are restarted one at a time. The JSON is stored in sessions.settings.
type BrokerSettings struct {
	// Protocols has Kafka's name for what each listener speaks, such as SASL_SSL.
	Protocols []string `json:"protocols"`
	// PeerTLS says that its peer listener speaks TLS.
	PeerTLS    bool          `json:"peer_tls"`
	InlineRate int64         `json:"inline_rate"`
	Lease      time.Duration `json:"lease_ns"`
	GCGrace    time.Duration `json:"gc_grace_ns"`
	Zone       string        `json:"zone,omitempty"`
}

// Renewal is what a broker learns when it renews its lease.
type Renewal struct {
	// At is the database's time of the renewal.
	At time.Time
	// Lapsed are the other sessions whose lease had run out by then.
	Lapsed []SessionID
}

// Lease is what one session reads about another, to tell whether that one's process has died.
type Lease struct {
	Fenced bool
	// Length is 0 for a broker of the first release.
	Length  time.Duration
	Expires time.Time
	// Silent is how long ago the lease was last renewed, by the database's clock.
	Silent      time.Duration
	PeerAddress string
	// PortTaken says that the reader has the same peer address.
	PortTaken bool
	// Replaced says that the reader runs in the same place, and that the other has no connection to Postgres left.
	Replaced bool
}

// Progress is how many journal commits and lease renewals Postgres has confirmed to a session. A database that has
// fewer has gone back in time.
type Progress struct {
	Session           SessionID
	Commits, Renewals int64
	// RenewedAt is by the wall clock, which also counts while a machine is suspended.
	RenewedAt time.Time
}

// OpenedSession is a session that is not fenced, as the checks for a copied database see it.
type OpenedSession struct {
	ID                 SessionID
	Place, PeerAddress string
	Draining           bool
	// Connected says that its broker has a connection to this database. A standby cannot see its primary's connections,
	// and says so of every session.
	Connected bool
	// RenewedElsewhere says that its lease was last renewed in a database of which this one is a copy.
	RenewedElsewhere bool
}
