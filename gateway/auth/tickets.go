package auth

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
)

const ticketLifetime = 12 * time.Hour

// ErrNotLoggedIn means that credentials or a ticket were not accepted.
var ErrNotLoggedIn = errors.New("not logged in")

// Tickets issues and checks the tickets that prove a login to the web console. A ticket is signed with a secret that
// all brokers share, so any broker accepts it. It also names a row in Postgres, so a logout voids it on all of them.
// Any error other than ErrNotLoggedIn is a failure of Postgres.
type Tickets struct {
	*Authenticator
	Member *cluster.Member
	Store  metadata.ConsoleLoginStore
}

// ForPassword logs a user in from the address host. It accepts what one of the offered SASL mechanisms would.
func (t *Tickets) ForPassword(ctx context.Context, host, user, password string) (string, error) {
	usable := slices.DeleteFunc([]access.Mechanism{access.SHA512, access.SHA256}, func(m access.Mechanism) bool {
		return !slices.Contains(t.Mechanisms, Plain) && !slices.Contains(t.Mechanisms, m.String())
	})
	return t.issue(ctx, host, "console password", func(ctx context.Context, _ []byte) (progress, error) {
		if len(usable) == 0 {
			return progress{User: user}, errMalformed
		}
		return t.checkPassword(ctx, user, password, usable...)
	})
}

// ForToken logs the bearer of an OAuth token in from the address host.
func (t *Tickets) ForToken(ctx context.Context, host, token string) (string, error) {
	return t.issue(ctx, host, "console token", func(ctx context.Context, _ []byte) (progress, error) {
		if t.Tokens == nil || !slices.Contains(t.Mechanisms, OAuthBearer) {
			return progress{}, errMalformed
		}
		return t.Tokens.check(ctx, token)
	})
}

// issue runs check as a SASL exchange of one step, so that it has the same log line, delay on failure and lifetime.
func (t *Tickets) issue(ctx context.Context, host, mechanism string, check exchange) (string, error) {
	l := &Login{Host: host, Mechanism: mechanism, exchange: check}
	if t.Step(ctx, l, nil); !l.LoggedIn() {
		return "", ErrNotLoggedIn
	}
	expires := time.Now().Add(ticketLifetime)
	if !l.Expires.IsZero() && l.Expires.Before(expires) {
		expires = l.Expires
	}
	key, err := t.signingKey(l.Principal)
	if err != nil {
		return "", err
	}
	// If the user was deleted after its password was checked, the key depends on no verifier and would stay valid.
	if l.user.checkExists(t.policy()) != nil {
		return "", ErrNotLoggedIn
	}
	id, err := t.Store.Add(ctx, l.Principal, expires)
	if err != nil {
		return "", err
	}
	claims := jwt.RegisteredClaims{ID: id.String(), Subject: l.Principal, ExpiresAt: jwt.NewNumericDate(expires)}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(key)
}

// signingKey derives a key from the user's password verifiers, so that a new password or a deletion voids its tickets.
func (t *Tickets) signingKey(principal string) ([]byte, error) {
	verifiers := make([]byte, sha256.Size)
	for _, c := range t.policy().CredentialsOf(strings.TrimPrefix(principal, "User:")) {
		// Their order may differ between brokers, and does not matter to XOR.
		for i, b := range sha256.Sum256(c.StoredKey) {
			verifiers[i] ^= b
		}
	}
	return hkdf.Key(sha256.New, t.secret, verifiers, "varve console ticket", sha256.Size)
}

// parse returns the login that a ticket names, if a broker signed the ticket and it has not expired.
func (t *Tickets) parse(ticket string) (id uuid.UUID, principal string, err error) {
	var claims jwt.RegisteredClaims
	key := func(*jwt.Token) (any, error) { return t.signingKey(claims.Subject) }
	_, err = jwt.ParseWithClaims(ticket, &claims, key,
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}), jwt.WithExpirationRequired())
	if err == nil {
		id, err = uuid.Parse(claims.ID)
	}
	if err != nil {
		return uuid.Nil, "", ErrNotLoggedIn
	}
	return id, claims.Subject, nil
}

// Principal returns whom a ticket was issued to, if it is still valid.
func (t *Tickets) Principal(ctx context.Context, ticket string) (string, error) {
	id, principal, err := t.parse(ticket)
	if err != nil {
		return "", err
	}
	if !t.Member.Leased() {
		return "", errors.New("the broker has lost touch with Postgres")
	}
	switch found, err := t.Store.Exists(ctx, id); {
	case err != nil:
		return "", err
	case !found:
		return "", ErrNotLoggedIn
	}
	return principal, nil
}

// Void ends a login on every broker. It fails only if Postgres does.
func (t *Tickets) Void(ctx context.Context, ticket string) error {
	// If the user's password has just changed, this broker may not have the key that signed the ticket yet.
	if _, err := t.Member.Refresh(ctx); err != nil {
		return err
	}
	id, _, err := t.parse(ticket)
	if errors.Is(err, ErrNotLoggedIn) {
		return nil
	}
	return t.Store.End(ctx, id)
}
