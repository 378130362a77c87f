package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/xdg-go/scram"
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

	// Mechanism may be left to follow from a password or a token.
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
	hash, isScram := map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}[name]
	switch {
	case name == "OAUTHBEARER" && s.Token == "":
		return nil, errors.New("OAUTHBEARER needs a token: give --token-file or VARVE_TOKEN")
	case name == "OAUTHBEARER":
		return bearer(s.Token), nil
	case name != "PLAIN" && !isScram:
		return nil, fmt.Errorf("the SASL mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, and not %.40q", s.Mechanism)
	case s.User == "" || s.Password == "":
		return nil, errors.New("a login needs a user and a password: give --user with --password-file or VARVE_PASSWORD, or sasl.jaas.config in --command-config")
	case !isScram:
		return plain.Mechanism{Username: s.User, Password: s.Password}, nil
	}
	// kafka-go's own SCRAM applies SASLprep, which Kafka does not, and quotes the password when that fails.
	client, err := hash.NewClientUnprepped(s.User, s.Password, "")
	return scramLogin{name: name, client: client}, err
}

type scramLogin struct {
	name         string
	client       *scram.Client
	conversation *scram.ClientConversation
}

func (s scramLogin) Name() string { return s.name }

func (s scramLogin) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	s.conversation = s.client.NewConversation()
	_, first, err := s.Next(ctx, nil)
	return s, first, err
}

func (s scramLogin) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	answer, err := s.conversation.Step(string(challenge))
	return s.conversation.Done(), []byte(answer), err
}

// bearer is OAUTHBEARER (RFC 7628), which kafka-go lacks.
type bearer string

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Start(context.Context) (sasl.StateMachine, []byte, error) {
	return b, []byte("n,,\x01auth=Bearer " + b + "\x01\x01"), nil
}

func (bearer) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	if len(challenge) > 0 {
		return false, nil, kafka.SASLAuthenticationFailed
	}
	return true, nil, nil
}

// explain words a failure of the first connection, or returns nil if security has no part in it.
func (s Security) explain(brokers string, mechanism sasl.Mechanism, err error) error {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case errors.Is(err, kafka.SASLAuthenticationFailed):
		return fmt.Errorf("%s refused the %s login; check the user and the password, or the token", brokers, mechanism.Name())
	case errors.Is(err, kafka.UnsupportedSASLMechanism):
		return fmt.Errorf("%s does not offer %s; name another with --sasl-mechanism", brokers, mechanism.Name())
	case errors.Is(err, kafka.IllegalSASLState):
		return fmt.Errorf("%s asks for no login; leave out the user, or name a SASL listener with --brokers", brokers)
	case untrusted:
		return fmt.Errorf("the certificate of %s is not trusted (%w); name its authority with --tls-ca, and use a host name that it holds", brokers, rootCause(err))
	case s.TLS && strings.Contains(err.Error(), "remote error: tls:"):
		return fmt.Errorf("%s refused the TLS handshake (%w); it may want a certificate, from --tls-client-cert and --tls-client-key", brokers, rootCause(err))
	case notTLS || hungUp && s.TLS:
		return fmt.Errorf("%s closed the connection; it may not speak TLS, or may want a login with --user or a certificate", brokers)
	case hungUp:
		return fmt.Errorf("no Kafka broker answers at %s, which closed the connection; it may want --tls, or a login with --user", brokers)
	}
	return nil
}
