package model

import (
	"errors"
	"time"

	"github.com/google/uuid"
)

// ErrNotDurable means that Postgres is set so that a power cut would lose what it has confirmed.
var ErrNotDurable = errors.New("a power cut would lose acknowledged records")

// ErrLoginRefused means that Postgres does not accept the user or the password.
var ErrLoginRefused = errors.New("refused the login")

// ErrSchemaTooNew means that a later Varve has changed the schema in a way that
// this binary cannot follow.
var ErrSchemaTooNew = errors.New("the database's schema does not admit this version of Varve")

// SessionID names one life of one broker. The zero value means nobody.
type SessionID = uuid.UUID

// Renewal is what a broker learns when it renews its lease.
type Renewal struct {
	// At is the database's time of the renewal.
	At time.Time
	// Lapsed are the other sessions whose lease had run out by then.
	Lapsed []SessionID
}

// ErrFenced means that the session, or its hold on a seat, has ended for good.
var ErrFenced = errors.New("fenced by another broker")
