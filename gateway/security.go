package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/varvelog/varve/gateway/login"
)

// Security says who is admitted, and whether ACLs are checked.
type Security struct {
	// Listeners are in the order of the broker's addresses.
	Listeners []Listener
	// PeerTLS, if set, is the peer listener's, and has peers dialled with TLS too.
	PeerTLS *tls.Config
	// CommonNames makes a certificate's principal its common name, not its whole subject.
	CommonNames bool

	Mechanisms []string
	Tokens     *login.Tokens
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

const (
	tlsHandshakeTimeout = 10 * time.Second
	auditLinesPerSecond = 50
)

// admit runs the listener's TLS handshake, if it has one, and names the principal
// unless SASL is to. It returns nil if the client is turned away.
func (s *Server) admit(ctx context.Context, socket net.Conn, who *client) net.Conn {
	listener := s.security.Listeners[who.listener]
	if !listener.SASL {
		who.principal = anonymous
	}
	if listener.TLS == nil {
		return socket
	}
	ctx, cancel := context.WithTimeout(ctx, tlsHandshakeTimeout)
	defer cancel()
	conn := tls.Server(socket, listener.TLS)
	err := conn.HandshakeContext(ctx)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		err = errors.New("the client does not speak TLS, and this listener does: set its security.protocol to SSL or SASL_SSL")
	}
	if presented := conn.ConnectionState().PeerCertificates; err == nil && len(presented) > 0 && !listener.SASL {
		who.principal, err = certificatePrincipal(presented[0], s.security.CommonNames)
	}
	if err == nil {
		return conn
	}
	// A load balancer's health check connects and goes.
	if !errors.Is(err, io.EOF) && !errors.Is(err, context.Canceled) {
		s.counters.HandshakeFailures.Inc()
		s.audit("a TLS handshake failed", "client", socket.RemoteAddr().String(), "cause", err)
	}
	return nil
}

// startsTLS reports whether a frame's length is really the start of a TLS handshake.
func startsTLS(size int32) bool { return size>>16 == 0x1603 }

// Java, and so Kafka, has names for two attributes that Go prints as numbers.
var (
	commonName   = asn1.ObjectIdentifier{2, 5, 4, 3}
	javaKeywords = map[string]string{"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID"}
)

// certificatePrincipal writes a subject as Kafka does: by RFC 2253, in the certificate's own order.
func certificatePrincipal(cert *x509.Certificate, commonNameOnly bool) (string, error) {
	name := cert.Subject.CommonName
	if !commonNameOnly {
		var subject pkix.RDNSequence
		if _, err := asn1.Unmarshal(cert.RawSubject, &subject); err != nil {
			return "", err
		}
		parts := make([]string, len(subject))
		for i, set := range subject {
			part := pkix.RDNSequence{set}.String()
			if len(set) == 1 && javaKeywords[set[0].Type.String()] != "" {
				escaped := pkix.RDNSequence{{{Type: commonName, Value: set[0].Value}}}.String()
				part = javaKeywords[set[0].Type.String()] + strings.TrimPrefix(escaped, "CN")
			}
			parts[len(parts)-1-i] = part
		}
		name = strings.Join(parts, ",")
	}
	if name == "" {
		return "", errors.New("the client's certificate has no name to make a principal of")
	}
	return "User:" + name, nil
}

// audit logs a failed login or a denial. A flood of them is thinned out, and counted.
func (s *Server) audit(message string, args ...any) {
	if !s.auditRate.Allow() {
		s.auditOmitted.Add(1)
		return
	}
	if omitted := s.auditOmitted.Swap(0); omitted > 0 {
		args = append(args, "lines_omitted", omitted)
	}
	s.logger.Warn(message, args...) //nolint:sloglint // Every caller's message is a constant.
}
