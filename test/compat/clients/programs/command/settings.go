//go:build integration

package command

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
)

// Settings are the extra client settings. The Go clients are configured in code and have no names for their settings,
// so these use librdkafka's names.
type Settings struct {
	ClientID  string
	TLS       *tls.Config // Nil means plaintext.
	Mechanism string      // Empty means no SASL.
	Username  string
	Password  string
}

func (s *Settings) set(name, value string) error {
	switch name {
	case "client.id":
		s.ClientID = value
	case "sasl.mechanism":
		s.Mechanism = value
	case "sasl.username":
		s.Username = value
	case "sasl.password":
		s.Password = value
	case "security.protocol":
		// The protocol follows from whether a certificate authority and a mechanism are set.
	case "ssl.ca.location":
		pem, err := os.ReadFile(value)
		if err != nil {
			return err
		}
		s.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		if !s.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return errors.New("the file holds no certificate")
		}
	default:
		return errors.New("unknown option or setting")
	}
	return nil
}
