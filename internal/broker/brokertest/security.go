package brokertest

import (
	"crypto/tls"
	"log/slog"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

// Admin is the super user of a Secured broker. Its password is rights.Password.
const Admin = "admin"

// Secured turns on ACLs, and has the listener speak a protocol such as SASL_SSL. id is the broker's certificate, or
// nil.
func Secured(protocol string, id *certtest.Identity) Option {
	return func(c *broker.Config) {
		c.Listen, c.Security.ACLs = []string{protocol + "://127.0.0.1:0"}, true
		if strings.HasPrefix(protocol, "SASL") {
			c.Security.AdminUser, c.Security.AdminPassword = Admin, rights.Password
		}
		if id != nil {
			c.Security.TLS.Certs, c.Security.TLS.Keys, c.Security.PeerTLS = []string{
				id.CertFile,
			}, []string{
				id.KeyFile,
			}, true
		}
	}
}

// Encrypt makes the connection speak TLS from here on.
func (c *Conn) Encrypt(config *tls.Config) *Conn {
	c.Conn = tls.Client(c.Conn, config)
	return c
}

// TryLogin logs in with PLAIN, and returns the broker's answer.
func (c *Conn) TryLogin(user, password string) *kmsg.SASLAuthenticateResponse {
	c.t.Helper()
	handshake, authenticate := rights.Plain(user, password)
	Do[kmsg.Response](c, handshake)
	return Do[*kmsg.SASLAuthenticateResponse](c, authenticate)
}

// Login logs in as a user whose password is rights.Password.
func (c *Conn) Login(user string) *Conn {
	c.t.Helper()
	if resp := c.TryLogin(user, rights.Password); resp.ErrorCode != 0 {
		c.t.Fatalf("log in as %s: %s", user, *resp.ErrorMessage)
	}
	return c
}

// Log collects what brokers log.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Collect is the Option that sends a broker's log here.
func (l *Log) Collect(c *broker.Config) { c.Logger = slog.New(slog.NewTextHandler(l, nil)) }

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

// Has reports whether some line holds all the parts.
func (l *Log) Has(parts ...string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for line := range strings.Lines(l.text.String()) {
		found := true
		for _, part := range parts {
			found = found && strings.Contains(line, part)
		}
		if found {
			return true
		}
	}
	return false
}
