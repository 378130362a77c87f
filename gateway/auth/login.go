package auth

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/wire"
)

const (
	// MaxMessageBytes is the size limit of a SASL message.
	MaxMessageBytes = 64 << 10
	// failedLoginDelay is how long after its message came a failure is answered. That slows guessing, and hides how
	// long the check took.
	failedLoginDelay = 100 * time.Millisecond
	saslStepTimeout  = 10 * time.Second
)

// Login says who is at the other end of a connection, and how far its SASL exchange has come. Only the connection's
// reader changes it.
type Login struct {
	// Host is the client's IP address.
	Host string
	// Principal is who the client is, such as User:alice. It is empty until the client has logged in, and never
	// changes after that.
	Principal string
	Mechanism string
	// Expires is when the client must have logged in again, or zero if it never needs to.
	Expires time.Time
	// Unframed says that the messages of the exchange come without a Kafka header, as they do after SaslHandshake v0.
	Unframed bool
	// Failed says that the connection must close after its next response.
	Failed bool

	// exchange is set from a handshake until its outcome.
	exchange      exchange
	failureLogged bool
	user          userVersion
}

// LoggedIn reports whether the client's principal is known.
func (l *Login) LoggedIn() bool { return l.Principal != "" }

// InProgress reports whether a SASL exchange has begun and not yet succeeded.
func (l *Login) InProgress() bool { return l.exchange != nil }

// User returns the principal's name without its "User:" prefix.
func (l *Login) User() string { return strings.TrimPrefix(l.Principal, "User:") }

// Begin starts a SASL exchange. The mechanism must be one of those on offer.
func (a *Authenticator) Begin(l *Login, mechanism string, unframed bool) {
	l.Mechanism, l.Unframed = mechanism, unframed
	l.exchange = a.newExchange(mechanism)
}

// Step gives the exchange the client's next message, and returns the answer. The outcome shows in the login.
func (a *Authenticator) Step(ctx context.Context, l *Login, message []byte) []byte {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, saslStepTimeout)
	defer cancel()
	progress, err := l.exchange(ctx, message)
	principal := "User:" + progress.User
	if err == nil && progress.Done && l.LoggedIn() && principal != l.Principal {
		err = fmt.Errorf("the connection belongs to %s", l.Principal)
	}
	switch {
	case err != nil:
		a.Fail(l, progress.User, err)
		wake.Sleep(ctx, failedLoginDelay-time.Since(began))
		return nil
	case progress.WillFail != nil:
		a.logFailure(l, progress.User, progress.WillFail)
	case progress.Done:
		if !l.LoggedIn() {
			l.Principal = principal
			if progress.Policy != nil {
				a.bindUser(l, progress.Policy)
			}
		}
		l.exchange, l.Unframed = nil, false
		l.Expires = progress.Expires
		if a.SessionLifetime > 0 && (l.Expires.IsZero() || time.Until(l.Expires) > a.SessionLifetime) {
			l.Expires = time.Now().Add(a.SessionLifetime)
		}
	}
	return progress.Reply
}

// Fail marks a login as failed, and logs it with the user that the client claimed to be, which may be empty.
func (a *Authenticator) Fail(l *Login, user string, cause error) {
	a.logFailure(l, user, cause)
	l.Failed = true
}

func (a *Authenticator) logFailure(l *Login, user string, cause error) {
	if !l.failureLogged {
		l.failureLogged = true
		a.audit.counters.LoginFailures.Inc()
		a.audit.Warn("a login failed", "principal", fmt.Sprintf("User:%.200s", user), "client", l.Host,
			"mechanism", l.Mechanism, "cause", fmt.Sprintf("%.300v", cause))
	}
}

// Require returns an error unless the login is complete and still valid. The error names the API that needed it.
func (a *Authenticator) Require(l *Login, key kmsg.Key) error {
	switch {
	case !l.LoggedIn() || l.InProgress():
		return fmt.Errorf("%w: it sent %s without logging in, and this listener asks for SASL",
			wire.ErrRefused, wire.NameOf(key))
	case !l.Expires.IsZero() && time.Now().After(l.Expires):
		return fmt.Errorf("%w: the login of %s has run out, and it did not log in again", wire.ErrRefused, l.Principal)
	}
	return l.user.checkExists(a.policy())
}
