package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/varvelog/varve/base/certs"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

const (
	zoneLabel = "topology.kubernetes.io/zone"
	// A new pod's network may take a moment to work, so the node is asked for several times.
	nodeAttempts, nodePause, nodeTimeout = 3, time.Second, 5 * time.Second
	maxNodeBytes                         = 4 << 20
)

// Node says where to read the Kubernetes node that the broker runs on. Before version 1.35, Kubernetes gives a pod no
// other way to learn its zone.
type Node struct {
	// URL is the node's in the API server, or empty.
	URL string
	// Credentials is a folder with a service account's token and ca.crt.
	Credentials string
}

// zoneOfNode returns the node's zone. If that cannot be read, it returns "": a broker works without one, at a price.
func (c Config) zoneOfNode(ctx context.Context) string {
	for attempt := 1; ; attempt++ {
		zone, err := c.Node.readZone(ctx)
		if err == nil {
			c.Logger.Info("read the zone label of the Kubernetes node", "zone", zone)
			return zone
		}
		if attempt == nodeAttempts || !wake.Sleep(ctx, nodePause) {
			c.Logger.Warn("cannot read the Kubernetes node, so this broker has no zone, and its traffic may cross "+
				"zones; see docs/how-to/zones.md", "error", err)
			return ""
		}
	}
}

func (n Node) readZone(ctx context.Context) (string, error) {
	token, tokenErr := certs.ReadText(filepath.Join(n.Credentials, "token"))
	authority, err := certs.ReadText(filepath.Join(n.Credentials, "ca.crt"))
	if err := errors.Join(tokenErr, err); err != nil {
		return "", err
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority) // With none, the handshake fails and says why.
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, n.URL, nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	// A bare transport uses no proxy and follows no redirect, so the token goes nowhere else.
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s", n.URL, resp.Status)
	}
	var node struct {
		Metadata struct{ Labels map[string]string }
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxNodeBytes)).Decode(&node); err != nil {
		return "", fmt.Errorf("read %s: %w", n.URL, err)
	}
	zone := node.Metadata.Labels[zoneLabel]
	if zone != "" && !model.ValidZone(zone) {
		return "", fmt.Errorf("its label %s is %.80q, which cannot name a zone", zoneLabel, zone)
	}
	return zone, nil
}
