package peer

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
)

// tlsHandshake is how a TLS client begins.
var tlsHandshake = []byte{0x16, 0x03}

// Encrypt puts TLS under a stream: as the server if config is given, and else as
// the client. It returns the secret for Open or Accept, which is bound to this
// TLS session. So the proofs fail if anyone stands in between, and a certificate
// need not name the address that a broker happens to have.
func Encrypt(socket net.Conn, config *tls.Config, secret []byte) (net.Conn, []byte, error) {
	var conn *tls.Conn
	if config != nil {
		conn = tls.Server(socket, config)
	} else {
		conn = tls.Client(socket, &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS13})
	}
	if err := conn.Handshake(); err != nil {
		if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
			err = fmt.Errorf("%w: it does not speak TLS, and this broker has --peer-tls", ErrRefused)
		}
		return socket, nil, err
	}
	state := conn.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-varve-peer", nil, 32)
	return conn, proof(secret, "tls", binding, nil), err
}
