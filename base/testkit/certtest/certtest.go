// Package certtest makes certificates and tokens for tests.
package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
)

// Identity is a certificate for localhost and its key, in memory and in PEM files.
type Identity struct {
	Cert              *x509.Certificate
	Key               *ecdsa.PrivateKey
	CertFile, KeyFile string
	// BothFile holds the key and then the certificate, as Java wants a PEM key store.
	BothFile string
}

// NewAuthority returns a self-signed identity that can issue others.
func NewAuthority(t testing.TB) *Identity {
	t.Helper()
	return create(t, nil, &x509.Certificate{
		Subject: pkix.Name{
			CommonName: "authority",
		}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue returns an identity with the subject CN=name,O=Varve, good for a server or a client.
func (ca *Identity) Issue(t testing.TB, name string) *Identity {
	t.Helper()
	return create(t, ca, &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"Varve"}},
		DNSNames: []string{
			"localhost",
		}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, KeyUsage: x509.KeyUsageDigitalSignature,
	})
}

// Trust returns the TLS settings of a client that trusts ca. The client presents the given identities as its
// certificates.
func (ca *Identity) Trust(shown ...*Identity) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	config.RootCAs.AddCert(ca.Cert)
	for _, id := range shown {
		config.Certificates = append(config.Certificates,
			tls.Certificate{Certificate: [][]byte{id.Cert.Raw}, PrivateKey: id.Key})
	}
	return config
}

func create(t testing.TB, issuer *Identity, template *x509.Certificate) *Identity {
	t.Helper()
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.Succeed(t, err)
	if issuer == nil {
		issuer = &Identity{Cert: template, Key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Cert, key.Public(), issuer.Key)
	must.Succeed(t, err)
	cert, err := x509.ParseCertificate(der)
	must.Succeed(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must.Succeed(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return &Identity{
		Cert:     cert,
		Key:      key,
		CertFile: WriteFile(t, "cert.pem", string(certPEM)),
		KeyFile:  WriteFile(t, "key.pem", string(keyPEM)),
		BothFile: WriteFile(t, "both.pem", string(keyPEM)+string(certPEM)),
	}
}

// WriteFile returns the path of a new file that lasts as long as the test.
func WriteFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must.Succeed(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
