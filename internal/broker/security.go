package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/varvelog/varve/base/certs"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Security is the flags that say who is admitted. Each address of Config.Listen
// may begin with a protocol, such as SASL_SSL://.
type Security struct {
	TLS              certs.Files
	CommonNames      bool
	PeerTLS, HTTPTLS bool

	// Mechanisms defaults to all that are set up.
	Mechanisms      []string
	SessionLifetime time.Duration
	OAuth           auth.TokenSettings
	// AdminUser is created with AdminPassword, if that is set, and is then a super user.
	AdminUser, AdminPassword string

	ACLs       bool
	SuperUsers []string
}

// protocols are Kafka's names for what a listener speaks.
var protocols = map[string]struct{ tls, sasl bool }{
	"PLAINTEXT": {}, "SSL": {tls: true}, "SASL_PLAINTEXT": {sasl: true}, "SASL_SSL": {tls: true, sasl: true},
}

// splitProtocol takes a listener's flag apart.
func splitProtocol(flag string) (protocol, address string) {
	if protocol, address, found := strings.Cut(flag, "://"); found {
		return strings.ToUpper(protocol), address
	}
	return "PLAINTEXT", flag
}

func (s Security) mechanisms() []string {
	if len(s.Mechanisms) > 0 {
		return s.Mechanisms
	}
	offered := []string{auth.ScramSHA512, auth.ScramSHA256, auth.Plain}
	if s.OAuth.JWKSURL != "" {
		offered = append(offered, auth.OAuthBearer)
	}
	return offered
}

// validate checks the flags against the listeners. It also refuses a flag that would do nothing, since whoever set it
// believes in a protection that is not there.
func (s Security) validate(listen []string) error {
	var found problems
	check := found.check
	anyTLS, anySASL, anyMutual := s.PeerTLS || s.HTTPTLS, false, false
	for _, flag := range listen {
		name, _ := splitProtocol(flag)
		protocol, known := protocols[name]
		check(known, "--listen takes the protocols PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL, and not %q", name)
		anyTLS, anySASL, anyMutual = anyTLS || protocol.tls, anySASL || protocol.sasl, anyMutual || name == "SSL"
	}
	check(len(s.TLS.Certs) == len(s.TLS.Keys), "--tls-cert and --tls-key go in pairs")
	check(!anyTLS || len(s.TLS.Certs) > 0, "a listener with TLS needs --tls-cert and --tls-key")
	check(anyTLS || len(s.TLS.Certs) == 0,
		"no listener uses --tls-cert: write --listen as SSL://HOST:PORT or SASL_SSL://HOST:PORT")
	check(anyMutual || s.TLS.ClientCA == "", "no listener uses --tls-client-ca: write --listen as SSL://HOST:PORT")
	check(anySASL || s.AdminPassword == "" && s.OAuth.JWKSURL == "" && len(s.Mechanisms) == 0,
		"no listener asks for a login: write --listen as SASL_SSL://HOST:PORT or SASL_PLAINTEXT://HOST:PORT")
	check(s.SessionLifetime == 0 || s.SessionLifetime >= time.Second,
		"--sasl-session-lifetime must be 0, or at least 1s")
	for _, name := range s.Mechanisms {
		check(slices.Contains(Security{OAuth: s.OAuth}.mechanisms(), name),
			"--sasl-mechanisms takes PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and, with --oauth-jwks-url, OAUTHBEARER, "+
				"and not %q", name)
	}
	if s.OAuth.JWKSURL != "" {
		address, err := url.Parse(s.OAuth.JWKSURL)
		check(err == nil && (address.Scheme == "https" || address.Scheme == "http") && address.Host != "",
			"--oauth-jwks-url must be an https:// or http:// URL")
		check(s.OAuth.Issuer != "" && s.OAuth.Audience != "", "--oauth-jwks-url needs --oauth-issuer and "+
			"--oauth-audience, or a token meant for any other service would do")
	}
	for _, principal := range s.SuperUsers {
		check(strings.HasPrefix(principal, "User:"),
			"--super-user %q is not a principal; write it like User:alice", principal)
	}
	check(s.ACLs || len(s.SuperUsers) == 0, "--super-user needs --acls, without which everyone may do everything")
	return errors.Join(found...)
}

// setUpSecurity loads the certificates and token keys, and warns of listeners that are exposed.
// The ports must be bound already.
func (b *Broker) setUpSecurity() (err error) {
	flags, logger := b.config.Security, b.config.Logger
	b.security = auth.Settings{
		CommonNames: flags.CommonNames, Mechanisms: flags.mechanisms(), SessionLifetime: flags.SessionLifetime,
		ACLs: flags.ACLs, SuperUsers: slices.Clone(flags.SuperUsers),
	}
	if flags.AdminPassword != "" {
		b.security.SuperUsers = append(b.security.SuperUsers, "User:"+flags.AdminUser)
	}
	source, err := certs.Open(flags.TLS, logger)
	if err != nil {
		return fmt.Errorf("cannot use the TLS files: %w", err)
	}
	for i, flag := range b.config.Listen {
		name, _ := splitProtocol(flag)
		mutual := flags.asksForCertificate(name)
		listener := auth.Listener{SASL: protocols[name].sasl}
		if protocols[name].tls {
			listener.TLS = source.Server(mutual)
		}
		b.security.Listeners = append(b.security.Listeners, listener)
		switch bound := b.listeners[i].Addr().(*net.TCPAddr); {
		case bound.IP.IsLoopback():
		case !listener.SASL && !mutual:
			logger.Warn("this listener is open beyond loopback with no authentication, so anyone who reaches it "+
				"is admitted; see docs/how-to/security.md", "listen", flag, "acls", flags.ACLs)
		case listener.TLS == nil:
			logger.Warn("this listener takes logins beyond loopback with no TLS, so passwords and records can be "+
				"read on the way", "listen", flag)
		}
	}
	if flags.PeerTLS {
		b.security.PeerTLS = source.Server(false)
	}
	if flags.HTTPTLS {
		config := source.Server(false)
		if b.config.Console.On && b.config.consoleLogins().Certificate {
			config = invitingCertificates(source.Server(true))
		}
		b.http = tls.NewListener(b.http, config)
	}
	if flags.OAuth.JWKSURL != "" {
		var ctx context.Context
		ctx, b.stopKeys = context.WithCancel(context.Background())
		flags.OAuth.UserClaim = flags.userClaim()
		b.security.Tokens, err = auth.NewTokens(ctx, flags.OAuth, logger)
	}
	return err
}

// requirements returns what the flags enforce, for the cluster to hold later brokers to.
func (s Security) requirements(listen []string) access.Requirements {
	enforced := access.Requirements{ACLs: s.ACLs, PeerTLS: s.PeerTLS}
	withoutLogin, withoutTLS := 0, 0
	for _, flag := range listen {
		name, _ := splitProtocol(flag)
		if !protocols[name].sasl && !s.asksForCertificate(name) {
			withoutLogin++
		}
		if !protocols[name].tls {
			withoutTLS++
		}
	}
	if withoutLogin < len(listen) {
		enforced.WithoutLogin = &withoutLogin
	}
	if withoutTLS < len(listen) {
		enforced.WithoutTLS = &withoutTLS
	}
	if s.TLS.ClientCA != "" {
		enforced.CertificateNames = access.BySubject
		if s.CommonNames {
			enforced.CertificateNames = access.ByCommonName
		}
	}
	if s.OAuth.JWKSURL != "" {
		enforced.Tokens = access.TokenRules{
			Issuer: s.OAuth.Issuer, Audience: s.OAuth.Audience, UserClaim: s.userClaim(),
		}
	}
	return enforced
}

// asksForCertificate reports whether a listener of that protocol takes its principals from certificates.
func (s Security) asksForCertificate(protocol string) bool {
	return protocol == "SSL" && s.TLS.ClientCA != ""
}

func (s Security) userClaim() string { return cmp.Or(s.OAuth.UserClaim, "sub") }

// applyClusterSecurity refuses to start a broker that is less secure than its cluster requires, and creates the
// administrator. It does nothing in the later sessions of a broker that has already served, so that security can be
// turned on one broker at a time.
func (b *Broker) applyClusterSecurity(ctx context.Context, db *metadata.Database) error {
	if b.wasReady() {
		return nil
	}
	if err := db.Access.Require(ctx, b.config.Security.requirements(b.config.Listen)); err != nil {
		return err
	}
	return b.createAdmin(ctx, db)
}

// createAdmin creates the user of --admin-user. It leaves an existing user alone, so that a restart does not undo a
// change of password.
func (b *Broker) createAdmin(ctx context.Context, db *metadata.Database) error {
	flags := b.config.Security
	if flags.AdminPassword == "" {
		return nil
	}
	credentials, err := access.CredentialsFor(flags.AdminUser, flags.AdminPassword)
	if err != nil {
		return fmt.Errorf("--admin-user: %w", err)
	}
	var held []access.Credential
	err = db.Access.Change(ctx, func(policy *access.Policy) (change model.AccessChange) {
		if held = policy.CredentialsOf(flags.AdminUser); len(held) == 0 {
			change.Put.Credentials = credentials
		}
		return change
	})
	if len(held) > 0 && !held[0].AcceptsPassword(flags.AdminPassword) {
		b.config.Logger.Warn("the administrator exists with another password, which stays; "+
			"change it with 'varve user set'", "user", flags.AdminUser)
	}
	return err
}
