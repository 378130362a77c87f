package client

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/varvelog/varve/base/certs"
)

// Store holds certificates or a key: PEM text, or a file of PEM, PKCS #12 or JKS.
type Store struct {
	Path, PEM string
	// Password opens the file, and KeyPassword the key in it, if that differs.
	Password, KeyPassword string
}

func (s Store) isSet() bool { return s.Path != "" || s.PEM != "" }

// Or returns the store, or other if it is empty.
func (s Store) Or(other Store) Store {
	if s.isSet() {
		return s
	}
	return other
}

const certificateBlock = "CERTIFICATE"

// pemArmour matches the BEGIN and END lines of PEM. They need their line ends back, which a properties file removes.
var pemArmour = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

// blocks returns the store's certificates and keys. Like Java, it tells the kind of a file by its first bytes, because
// the declared type is often wrong.
func (s Store) blocks() (blocks []*pem.Block, err error) {
	text := []byte(s.PEM)
	if s.PEM == "" {
		data, err := os.ReadFile(s.Path)
		switch {
		case err != nil:
			return nil, err
		case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}):
			return s.jksBlocks(data)
		case len(data) > 1 && data[0] == 0x30 && data[1] >= 0x80: // PKCS #12 begins with an ASN.1 sequence.
			return s.pkcs12Blocks(data)
		}
		if text, err = certs.ReadText(s.Path); err != nil {
			return nil, err
		}
	}
	text = pemArmour.ReplaceAll(text, []byte("\n$1\n"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED PRIVATE KEY" {
			key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(cmp.Or(s.KeyPassword, s.Password)))
			if err != nil {
				return nil, fmt.Errorf("ssl.key.password does not open the key (%w)", err)
			}
			if block, err = keyBlock(key); err != nil {
				return nil, err
			}
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

func keyBlock(key any) (*pem.Block, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return &pem.Block{Type: "PRIVATE KEY", Bytes: der}, err
}

func (s Store) pkcs12Blocks(data []byte) (blocks []*pem.Block, err error) {
	key, leaf, chain, err := pkcs12.DecodeChain(data, s.Password)
	if err == nil {
		block, err := keyBlock(key)
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, block)
		chain = append([]*x509.Certificate{leaf}, chain...)
	} else if chain, err = pkcs12.DecodeTrustStore(data, s.Password); err != nil {
		return nil, fmt.Errorf("it is not a PKCS #12 store that its password opens (%w)", err)
	}
	for _, cert := range chain {
		blocks = append(blocks, &pem.Block{Type: certificateBlock, Bytes: cert.Raw})
	}
	return blocks, nil
}

func (s Store) jksBlocks(data []byte) (blocks []*pem.Block, err error) {
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(s.Password)); err != nil {
		return nil, fmt.Errorf("its password does not open this JKS store (%w)", err)
	}
	var trusted []*pem.Block // They go last, since a chain begins with its own certificate.
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			trusted = append(trusted, &pem.Block{Type: certificateBlock, Bytes: entry.Certificate.Content})
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, []byte(cmp.Or(s.KeyPassword, s.Password)))
		if err != nil {
			return nil, fmt.Errorf("ssl.key.password does not open key %q (%w)", alias, err)
		}
		blocks = append(blocks, &pem.Block{Type: "PRIVATE KEY", Bytes: entry.PrivateKey})
		for _, cert := range entry.CertificateChain {
			blocks = append(blocks, &pem.Block{Type: certificateBlock, Bytes: cert.Content})
		}
	}
	return append(blocks, trusted...), nil
}

// read returns the store's blocks of one kind as PEM text. It fails if there are none.
func (s Store) read(kind string) (text []byte, err error) {
	blocks, err := s.blocks()
	for _, block := range blocks {
		if strings.HasSuffix(block.Type, kind) {
			text = append(text, pem.EncodeToMemory(block)...)
		}
	}
	if err == nil && text == nil {
		err = errors.New("it holds no " + strings.ToLower(kind))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", Printable(cmp.Or(s.Path, "the PEM text in the settings")), err)
	}
	return text, nil
}

func (s Security) tlsConfig() (*tls.Config, error) {
	if !s.TLS {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.Trust.isSet() {
		authorities, err := s.Trust.read(certificateBlock)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(authorities)
	}
	if s.Cert.isSet() || s.Key.isSet() {
		chain, err := cmp.Or(s.Cert, s.Key).read(certificateBlock)
		if err != nil {
			return nil, err
		}
		key, err := cmp.Or(s.Key, s.Cert).read("PRIVATE KEY")
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(chain, key)
		if err != nil {
			return nil, fmt.Errorf("cannot use the client's certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if s.AnyHostName {
		config.InsecureSkipVerify = true // The chain is checked below.
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			return nil
		}
	}
	return config, nil
}
