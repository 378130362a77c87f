// Package login is the server's side of the SASL mechanisms: PLAIN (RFC 4616),
// SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628). It knows nothing of how their
// messages travel. No error quotes a secret.
package login

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/metadata/access"
)

// The mechanisms' names.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

var (
	errMalformed = errors.New("the message is not of this mechanism")
	// One error for both, so that no answer or log line tells which users exist.
	errCredentials   = errors.New("unknown user or wrong password")
	errImpersonation = errors.New("the authorization id is not the user's own")
)

// Progress is the state of an exchange after one of the client's messages.
type Progress struct {
	// Reply is for the client.
	Reply []byte
	// User is who the client claims to be, until Done makes it a fact.
	User string
	Done bool
	// Policy is the one whose verifier accepted the password. It is nil for a token.
	Policy *access.Policy
	// Expires is when the credential runs out, if it does.
	Expires time.Time
	// Doomed is why the next message will fail. Some clients hang up instead of sending it.
	Doomed error
}

// Exchange takes the client's next message. It must not be called again after
// an error, or once it is done.
type Exchange func(ctx context.Context, message []byte) (Progress, error)

// Authenticator begins exchanges.
type Authenticator struct {
	policy func() *access.Policy
	secret []byte
	tokens *Tokens
	// hashing leaves processors for the clients that have logged in.
	hashing *semaphore.Weighted
}

// New returns an Authenticator of the users in the current policy. secret is
// one that all brokers share. tokens may be nil if OAUTHBEARER is never begun.
func New(policy func() *access.Policy, secret []byte, tokens *Tokens) *Authenticator {
	return &Authenticator{policy, secret, tokens, semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2)))}
}

// Begin returns nil for an unknown mechanism.
func (a *Authenticator) Begin(mechanism string) Exchange {
	switch mechanism {
	case Plain:
		return a.plain
	case ScramSHA256:
		return (&scram{Authenticator: a, mechanism: access.SHA256}).step
	case ScramSHA512:
		return (&scram{Authenticator: a, mechanism: access.SHA512}).step
	case OAuthBearer:
		return (&bearer{tokens: a.tokens}).step
	}
	return nil
}

// credential returns the first of those mechanisms that the user has, or a decoy.
func (a *Authenticator) credential(in *access.Policy, user string, mechanisms ...access.Mechanism) access.Credential {
	held := in.CredentialsOf(user)
	for _, m := range mechanisms {
		if i := slices.IndexFunc(held, func(c access.Credential) bool { return c.Mechanism == m }); i >= 0 {
			return held[i]
		}
	}
	return access.Decoy(user, mechanisms[0], a.secret)
}

// plain checks the password against a SCRAM verifier, so that none is stored.
func (a *Authenticator) plain(ctx context.Context, message []byte) (Progress, error) {
	fields := strings.SplitN(string(message), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return Progress{}, errMalformed
	}
	actAs, p, password := fields[0], Progress{User: fields[1]}, fields[2]
	if actAs != "" && actAs != p.User {
		return p, errImpersonation
	}
	if err := a.hashing.Acquire(ctx, 1); err != nil {
		return p, err
	}
	defer a.hashing.Release(1)
	p.Policy = a.policy()
	if p.Done = a.credential(p.Policy, p.User, access.SHA512, access.SHA256).AcceptsPassword(password); !p.Done {
		return p, errCredentials
	}
	return p, nil
}
