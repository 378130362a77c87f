package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/login"
)

const (
	maxSASLBytes = 64 << 10
	// A failure is answered this long after its message came, which slows guessing
	// and hides how long the check took.
	failedLoginDelay = 100 * time.Millisecond
	saslStepTimeout  = 10 * time.Second
)

// errLoginFailed closes a connection whose failure has been logged and answered.
var errLoginFailed = errors.New("the login failed")

// saslState is a connection's login. Only its reader touches it.
type saslState struct {
	mechanism string
	// exchange is set between a handshake and its outcome.
	exchange login.Exchange
	// bare says that its messages come with no Kafka header, as after SaslHandshake v0.
	bare bool
	// failed says that the connection closes after its next answer.
	failed, logged bool
	expires        time.Time
	// checkUser, if set, fails once the connection's user has been deleted.
	checkUser func() error
}

// saslHandshakeAPI chooses a mechanism. A second handshake renews a login (KIP-368).
func saslHandshakeAPI() *api { return saslAPI(kmsg.SASLHandshake, 1, (*Server).saslHandshake) }

// saslAuthenticateAPI carries the mechanism's messages after SaslHandshake v1.
func saslAuthenticateAPI() *api { return saslAPI(kmsg.SASLAuthenticate, 2, (*Server).saslAuthenticate) }

// saslAPI runs its handler in the reader, which must know the outcome before it reads on.
func saslAPI[Req kmsg.Request](key kmsg.Key, maxVersion int16, handle func(*Server, context.Context, *client, Req) kmsg.Response) *api {
	return &api{
		key: key, maxVersion: maxVersion, maxBytes: maxSASLBytes, decode: kmsg.Request.ReadFrom, beforeLogin: true,
		start: func(s *Server, ctx context.Context, c *call, req kmsg.Request) finisher {
			resp := handle(s, ctx, c.client, req.(Req))
			return func(context.Context) (reply, error) { return c.reply(resp), nil }
		},
	}
}

func (s *Server) saslHandshake(_ context.Context, c *client, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
	switch offered := s.security.Mechanisms; {
	case c.forwarded || !s.security.Listeners[c.listener].SASL:
		resp.ErrorCode = kerr.IllegalSaslState.Code
		s.audit("a client began SASL on a listener that has none: set its security.protocol to PLAINTEXT or SSL", "client", c.host)
	case c.sasl.exchange != nil || c.loggedIn() && (req.Version == 0 || req.Mechanism != c.sasl.mechanism):
		resp.ErrorCode = kerr.IllegalSaslState.Code
		s.failLogin(c, "", errors.New("the handshake is out of turn, or changes the mechanism"))
	case !slices.Contains(offered, req.Mechanism):
		resp.ErrorCode, resp.SupportedMechanisms = kerr.UnsupportedSaslMechanism.Code, offered
		s.failLogin(c, "", fmt.Errorf("mechanism %.40q is not one of %s", req.Mechanism, strings.Join(offered, ", ")))
	default:
		resp.SupportedMechanisms = offered
		c.sasl.mechanism, c.sasl.exchange, c.sasl.bare = req.Mechanism, s.logins.Begin(req.Mechanism), req.Version == 0
	}
	return resp
}

func (s *Server) saslAuthenticate(ctx context.Context, c *client, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	if c.sasl.exchange == nil {
		resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("SaslAuthenticate must follow a SaslHandshake.")
		if !c.loggedIn() {
			s.failLogin(c, "", errors.New("no handshake came first"))
		}
		return resp
	}
	resp.SASLAuthBytes = s.stepLogin(ctx, c, req.SASLAuthBytes)
	switch {
	case c.sasl.failed:
		resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		resp.ErrorMessage = new("Authentication failed: the credentials are not valid for SASL mechanism " + c.sasl.mechanism)
	case c.sasl.exchange == nil && !c.sasl.expires.IsZero():
		resp.SessionLifetimeMillis = max(1, time.Until(c.sasl.expires).Milliseconds())
	}
	return resp
}

// stepLogin gives the exchange one message, and returns the answer.
func (s *Server) stepLogin(ctx context.Context, c *client, message []byte) []byte {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, saslStepTimeout)
	defer cancel()
	progress, err := c.sasl.exchange(ctx, message)
	principal := "User:" + progress.User
	if err == nil && progress.Done && c.loggedIn() && principal != c.principal {
		err = fmt.Errorf("the connection belongs to %s", c.principal)
	}
	switch {
	case err != nil:
		s.failLogin(c, progress.User, err)
		wake.Sleep(ctx, failedLoginDelay-time.Since(began))
		return nil
	case progress.Doomed != nil:
		s.logFailedLogin(c, progress.User, progress.Doomed)
	case progress.Done:
		if !c.loggedIn() {
			c.principal = principal
			if progress.Policy != nil {
				s.bindAccount(c, accountOf(progress.Policy, principal))
			}
		}
		c.sasl.exchange, c.sasl.bare, c.sasl.expires = nil, false, progress.Expires
		if lifetime := s.security.SessionLifetime; lifetime > 0 && (c.sasl.expires.IsZero() || time.Until(c.sasl.expires) > lifetime) {
			c.sasl.expires = time.Now().Add(lifetime)
		}
	}
	return progress.Reply
}

func (s *Server) failLogin(c *client, user string, cause error) {
	s.logFailedLogin(c, user, cause)
	c.sasl.failed = true
}

func (s *Server) logFailedLogin(c *client, user string, cause error) {
	if !c.sasl.logged {
		c.sasl.logged = true
		s.counters.LoginFailures.Inc()
		s.audit("a login failed", "principal", fmt.Sprintf("User:%.200s", user), "client", c.host,
			"mechanism", c.sasl.mechanism, "cause", fmt.Sprintf("%.300v", cause))
	}
}

// maySend says why a request of that API is out of turn.
func (c *client) maySend(a *api) error {
	switch {
	case a.beforeLogin:
		return nil
	case !c.loggedIn() || c.sasl.exchange != nil:
		return fmt.Errorf("%w: it sent %s without logging in, and this listener asks for SASL", errRefused, a.key.Name())
	case !c.sasl.expires.IsZero() && time.Now().After(c.sasl.expires):
		return fmt.Errorf("%w: the login of %s has run out, and it did not log in again", errRefused, c.principal)
	case c.sasl.checkUser != nil:
		return c.sasl.checkUser()
	}
	return nil
}

// continueLogin follows each request. It carries the bare messages of an
// exchange to its end, and closes the connection of a failed one.
func (c *connection) continueLogin(ctx context.Context) error {
	state := &c.client.sasl
	for state.bare && !state.failed {
		var size uint32
		if err := binary.Read(c.in, binary.BigEndian, &size); err != nil {
			return err
		}
		if size > maxSASLBytes {
			return fmt.Errorf("%w: a SASL message of %d bytes is over the limit of %d", errRefused, size, maxSASLBytes)
		}
		message := make([]byte, size)
		if _, err := io.ReadFull(c.in, message); err != nil {
			return err
		}
		answer := c.server.stepLogin(ctx, c.client, message)
		if state.failed {
			break // There is no place for an error code.
		}
		framed := append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...)
		finish := func(context.Context) (reply, error) { return reply{buffers: net.Buffers{framed}}, nil }
		if err := c.enqueue(ctx, finish); err != nil {
			return err
		}
	}
	if state.failed {
		return errLoginFailed
	}
	return nil
}
