package gateway

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"

	"github.com/varvelog/varve/gateway/login"
)

// A ticket is the proof of a visitor's login. It is signed with a secret that all
// brokers share, so any broker accepts it, and names a row in Postgres, so that a
// logout voids it on all of them.

const ticketLifetime = 12 * time.Hour

// ErrNotLoggedIn means that credentials or a ticket were not accepted.
var ErrNotLoggedIn = errors.New("not logged in")

// TicketForPassword logs a user in from the address host.
func (s *Server) TicketForPassword(ctx context.Context, host, user, password string) (string, error) {
	return s.ticketFor(ctx, host, "console password", s.logins.BeginPassword(user, s.security.Mechanisms), password)
}

// TicketForToken logs a token's bearer in from the address host.
func (s *Server) TicketForToken(ctx context.Context, host, token string) (string, error) {
	return s.ticketFor(ctx, host, "console token", s.logins.BeginToken(s.security.Mechanisms), token)
}

// ticketFor takes the same step as a SASL login, for its log line, delay and lifetime.
func (s *Server) ticketFor(ctx context.Context, host, mechanism string, exchange login.Exchange, secret string) (string, error) {
	c := &client{host: host, sasl: saslState{mechanism: mechanism, exchange: exchange}}
	if s.stepLogin(ctx, c, []byte(secret)); !c.loggedIn() {
		return "", ErrNotLoggedIn
	}
	expires := time.Now().Add(ticketLifetime)
	if !c.sasl.expires.IsZero() && c.sasl.expires.Before(expires) {
		expires = c.sasl.expires
	}
	key, err := s.ticketKey(c.principal)
	if err != nil {
		return "", err
	}
	// Had the user gone since the password was checked, the key would outlive it.
	if c.sasl.checkUser != nil && c.sasl.checkUser() != nil {
		return "", ErrNotLoggedIn
	}
	id, err := s.member.Session().ConsoleLogins.Add(ctx, c.principal, expires)
	if err != nil {
		return "", err
	}
	claims := jwt.RegisteredClaims{ID: id.String(), Subject: c.principal, ExpiresAt: jwt.NewNumericDate(expires)}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(key)
}

// ticketKey depends on the user's verifiers, so that a new password or a deletion voids its tickets.
func (s *Server) ticketKey(principal string) ([]byte, error) {
	verifiers := make([]byte, sha256.Size)
	for _, c := range s.policy().CredentialsOf(strings.TrimPrefix(principal, "User:")) {
		// Their order may differ between brokers, and does not matter to XOR.
		for i, b := range sha256.Sum256(c.StoredKey) {
			verifiers[i] ^= b
		}
	}
	return hkdf.Key(sha256.New, s.identity.PeerSecret, verifiers, "varve console ticket", sha256.Size)
}

// readTicket returns the login that a ticket names, if a broker signed it and it has not run out.
func (s *Server) readTicket(ticket string) (id uuid.UUID, principal string, err error) {
	var claims jwt.RegisteredClaims
	_, err = jwt.ParseWithClaims(ticket, &claims, func(*jwt.Token) (any, error) { return s.ticketKey(claims.Subject) },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}), jwt.WithExpirationRequired())
	if err == nil {
		id, err = uuid.Parse(claims.ID)
	}
	if err != nil {
		return uuid.Nil, "", ErrNotLoggedIn
	}
	return id, claims.Subject, nil
}

// VisitWithTicket returns the visitor that a ticket was given to. An error other
// than ErrNotLoggedIn is a failure of Postgres.
func (s *Server) VisitWithTicket(ctx context.Context, host, ticket string) (*Visitor, error) {
	id, principal, err := s.readTicket(ticket)
	if err != nil {
		return nil, err
	}
	if !s.member.Leased() {
		return nil, errNoLease
	}
	switch found, err := s.member.Session().ConsoleLogins.Exists(ctx, id); {
	case err != nil:
		return nil, err
	case !found:
		return nil, ErrNotLoggedIn
	}
	return s.visit(host, principal), nil
}

// VoidTicket ends a login on every broker. It fails only if Postgres does.
func (s *Server) VoidTicket(ctx context.Context, ticket string) error {
	// The key of a user whose password has just changed may not have reached this broker.
	if _, err := s.member.Refresh(ctx); err != nil {
		return err
	}
	id, _, err := s.readTicket(ticket)
	if errors.Is(err, ErrNotLoggedIn) {
		return nil
	}
	return s.member.Session().ConsoleLogins.End(ctx, id)
}

// VisitWithCertificate returns the visitor that a verified certificate names.
func (s *Server) VisitWithCertificate(host string, cert *x509.Certificate) (*Visitor, error) {
	principal, err := certificatePrincipal(cert, s.security.CommonNames)
	if err != nil {
		return nil, ErrNotLoggedIn
	}
	return s.visit(host, principal), nil
}

// VisitAnonymously returns a visitor as a listener with no login would admit it.
func (s *Server) VisitAnonymously(host string) *Visitor { return s.visit(host, anonymous) }

// ClusterID returns the cluster's id as Kafka's clients see it.
func (s *Server) ClusterID() string { return s.clusterID }
