package auth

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

	"github.com/varvelog/varve/metadata/access"
)

const tlsHandshakeTimeout = 10 * time.Second

// Admit runs the TLS handshake of the listener at that position, if it has one. Unless the listener asks for SASL, it
// also sets the login's principal. It returns the connection to use, or nil if the client is turned away.
func (a *Authenticator) Admit(ctx context.Context, socket net.Conn, position int, who *Login) net.Conn {
	listener := a.Listeners[position]
	if !listener.SASL {
		who.Principal = access.Anonymous
	}
	if listener.TLS == nil {
		return socket
	}
	ctx, cancel := context.WithTimeout(ctx, tlsHandshakeTimeout)
	defer cancel()
	conn := tls.Server(socket, listener.TLS)
	err := conn.HandshakeContext(ctx)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		err = errors.New("the client does not speak TLS, and this listener does: " +
			"set its security.protocol to SSL or SASL_SSL")
	}
	if presented := conn.ConnectionState().PeerCertificates; err == nil && len(presented) > 0 && !listener.SASL {
		who.Principal, err = a.CertificatePrincipal(presented[0])
	}
	if err == nil {
		return conn
	}
	// A load balancer's health check connects and goes.
	if !errors.Is(err, io.EOF) && !errors.Is(err, context.Canceled) {
		a.audit.counters.HandshakeFailures.Inc()
		a.audit.Warn("a TLS handshake failed", "client", socket.RemoteAddr().String(), "cause", err)
	}
	return nil
}

// Kafka writes subjects as Java does, and Java has names for two attributes that Go prints as numbers.
var (
	commonName   = asn1.ObjectIdentifier{2, 5, 4, 3}
	javaKeywords = map[string]string{"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID"}
)

// CertificatePrincipal returns the principal that a verified certificate stands for. It writes the subject as Kafka
// does: by RFC 2253, in the certificate's own order.
func (a *Authenticator) CertificatePrincipal(cert *x509.Certificate) (string, error) {
	name := cert.Subject.CommonName
	if !a.CommonNames {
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
