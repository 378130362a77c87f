package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	kafkasasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Security says how to encrypt and how to log in. The zero value does neither.
type Security struct {
	TLS bool
	// Trust holds the authorities, or is empty for the system's.
	Trust Store
	// Cert and Key are the client's own identity, if it has one. They may be the same store.
	Cert, Key Store
	// AnyHostName accepts a trusted certificate that names another host.
	AnyHostName bool

	// Mechanism may be empty. A password then implies SCRAM-SHA-512, and a token OAUTHBEARER.
	Mechanism             string
	User, Password, Token string
}

func (s Security) mechanism() (sasl.Mechanism, error) {
	name := strings.ToUpper(s.Mechanism)
	switch {
	case name == "" && s.Token != "":
		name = "OAUTHBEARER"
	case name == "" && s.User == "" && s.Password == "":
		return nil, nil
	case name == "":
		name = "SCRAM-SHA-512"
	}
	if name == "OAUTHBEARER" {
		if s.Token == "" {
			return nil, errors.New("OAUTHBEARER needs a token: give --token-file or VARVE_TOKEN")
		}
		return oauth.Auth{Token: s.Token}.AsMechanism(), nil
	}
	mechanism := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: s.User, Pass: s.Password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: s.User, Pass: s.Password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: s.User, Pass: s.Password}.AsSha512Mechanism(),
	}[name]
	switch {
	case mechanism == nil:
		return nil, fmt.Errorf("the SASL mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, "+
			"and not %.40q", s.Mechanism)
	case s.User == "" || s.Password == "":
		return nil, errors.New("a login needs a user and a password: give --user with --password-file or " +
			"VARVE_PASSWORD, or sasl.jaas.config in --command-config")
	}
	return mechanism, nil
}

// kafkaGoLogin lets kafka-go log in with one of franz-go's mechanisms. kafka-go has no OAUTHBEARER. Its SCRAM applies
// SASLprep, which Kafka does not, and quotes the password in the error when that fails.
type kafkaGoLogin struct {
	sasl.Mechanism
	session sasl.Session
}

func (l kafkaGoLogin) Start(ctx context.Context) (_ kafkasasl.StateMachine, first []byte, err error) {
	l.session, first, err = l.Authenticate(ctx, "")
	return l, first, err
}

func (l kafkaGoLogin) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	return l.session.Challenge(challenge)
}

// explainFirstFailure says what is probably wrong when the first connection fails.
func (c *Client) explainFirstFailure(err error) error {
	brokers := strings.Join(c.addresses, ", ")
	usesTLS := c.dialer.tls != nil
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("%s refused the %s login; check the user and the password, or the token",
			brokers, c.login.Name())
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return fmt.Errorf("%s does not offer %s; name another with --sasl-mechanism", brokers, c.login.Name())
	case errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("%s asks for no login; leave out the user, or name a SASL listener with --brokers", brokers)
	case untrusted:
		return fmt.Errorf("the certificate of %s is not trusted (%w); name its authority with --tls-ca, "+
			"and use a host name that it holds", brokers, rootCause(err))
	case usesTLS && strings.Contains(err.Error(), "remote error: tls:"):
		return fmt.Errorf("%s refused the TLS handshake (%w); it may want a certificate, "+
			"from --tls-client-cert and --tls-client-key", brokers, rootCause(err))
	case notTLS || hungUp && usesTLS:
		return fmt.Errorf("%s closed the connection; it may not speak TLS, "+
			"or may want a login with --user or a certificate", brokers)
	case hungUp:
		return fmt.Errorf("no Kafka broker answers at %s, which closed the connection; "+
			"it may want --tls, or a login with --user", brokers)
	case c.foreign:
		return fmt.Errorf("no Kafka broker answers at %s (%w)", brokers, rootCause(err))
	}
	return fmt.Errorf("no Kafka broker answers at %s (%w); start one with 'varve dev', or name one with --brokers",
		brokers, rootCause(err))
}
