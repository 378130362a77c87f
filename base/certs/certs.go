// Package certs gives a server its TLS settings from PEM files, and follows the
// files as they are replaced. It also reads the other files that hold secrets.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// checkInterval is how stale the files' contents may be when a client connects.
const checkInterval = time.Second

// Files names the PEM files.
type Files struct {
	// Certs and Keys go in pairs. A client gets the first that fits the name it asks for.
	Certs, Keys []string
	// ClientCA, if set, holds the authorities of clients' certificates.
	ClientCA string
}

// Source is the latest usable contents of some Files.
type Source struct {
	files  Files
	logger *slog.Logger

	mu           sync.Mutex
	checkedAt    time.Time
	contents     [][]byte
	lastError    string
	open, mutual *tls.Config
}

// Open reads the files.
func Open(files Files, logger *slog.Logger) (*Source, error) {
	s := &Source{files: files, logger: logger}
	_, err := s.load()
	return s, err
}

// Server returns a listener's settings. If mutual, clients need a certificate from ClientCA.
func (s *Source) Server(mutual bool) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reload()
		if mutual {
			return s.mutual, nil
		}
		return s.open, nil
	}}
}

// reload reads the files again, at most once a checkInterval. It keeps the old settings while the files are unusable,
// as they are between the writing of a certificate and of its key.
func (s *Source) reload() {
	if time.Since(s.checkedAt) < checkInterval {
		return
	}
	s.checkedAt = time.Now()
	switch changed, err := s.load(); {
	case err != nil && err.Error() != s.lastError:
		s.lastError = err.Error()
		s.logger.Warn("cannot reload the TLS files, so the old certificates stay in use", "error", err)
	case changed:
		s.lastError = ""
		s.logger.Info("reloaded the TLS files", "expires", s.open.Certificates[0].Leaf.NotAfter)
	}
}

func (s *Source) load() (changed bool, err error) {
	paths := slices.Concat(s.files.Certs, s.files.Keys)
	if s.files.ClientCA != "" {
		paths = append(paths, s.files.ClientCA)
	}
	contents := make([][]byte, len(paths))
	for i, path := range paths {
		if contents[i], err = ReadText(path); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, s.contents, bytes.Equal) {
		return false, nil
	}
	open := &tls.Config{MinVersion: tls.VersionTLS12}
	for i, path := range s.files.Certs {
		pair, err := tls.X509KeyPair(contents[i], contents[len(s.files.Certs)+i])
		if err != nil {
			return false, fmt.Errorf("%s and %s must be a PEM certificate and its unencrypted key (%w)", path,
				s.files.Keys[i], err)
		}
		open.Certificates = append(open.Certificates, pair)
	}
	mutual := open.Clone()
	mutual.ClientAuth, mutual.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if s.files.ClientCA != "" && !mutual.ClientCAs.AppendCertsFromPEM(contents[len(contents)-1]) {
		return false, fmt.Errorf("%s holds no PEM certificate", s.files.ClientCA)
	}
	s.contents, s.open, s.mutual = contents, open, mutual
	return true, nil
}
