// Package auth decides who a client is, and what it may do. Authenticator runs TLS handshakes and the SASL mechanisms
// PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628), and keeps the outcome in a Login. Authorizer checks
// that principal against the ACLs. Tickets are the logins of the web console. No error quotes a secret.
package auth

import (
	"context"
	"crypto/tls"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/metadata/access"
)

// Settings say who is admitted, and whether ACLs are checked.
type Settings struct {
	// Listeners are in the order of the broker's addresses.
	Listeners []Listener
	// PeerTLS, if set, makes the peer listener speak TLS.
	PeerTLS *tls.Config
	// CommonNames makes a certificate's principal its common name, instead of its whole subject.
	CommonNames bool

	// Mechanisms are the SASL mechanisms on offer. Tokens may be nil unless OAUTHBEARER is among them.
	Mechanisms []string
	Tokens     *Tokens
	// SessionLifetime, if set, is how soon a client must log in again.
	SessionLifetime time.Duration

	ACLs       bool
	SuperUsers []string
}

// Listener is what one listener asks of clients.
type Listener struct {
	TLS  *tls.Config
	SASL bool
}

// Authenticator finds out who clients are, and closes their connections when their users are deleted.
type Authenticator struct {
	Settings
	policy func() *access.Policy
	secret []byte
	audit  *AuditLog
	// hashing bounds the passwords that are checked at once, to leave processors for the clients that have logged in.
	hashing *semaphore.Weighted

	mu sync.Mutex
	// watched has the open connections, so that deleting a user also closes those that are idle or waiting.
	watched map[*Login]context.CancelCauseFunc
}

// NewAuthenticator returns an Authenticator of the users in whichever policy is current. All brokers share the secret.
func NewAuthenticator(settings Settings, policy func() *access.Policy, secret []byte, audit *AuditLog) *Authenticator {
	return &Authenticator{
		Settings: settings,
		policy:   policy,
		secret:   secret,
		audit:    audit,
		hashing:  semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2))),
		watched:  map[*Login]context.CancelCauseFunc{},
	}
}
