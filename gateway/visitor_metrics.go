package gateway

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/metadata/access"
)

// NamesFor returns the labels for a scrape from the address host. A scrape has no
// login, so it is told the names that an anonymous client there may describe.
func (s *Server) NamesFor(host string) metrics.Names {
	v := s.VisitAnonymously(host)
	v.view = s.member.View()
	return scrapedNames{gate: v.gate(kmsg.Metadata), secret: s.identity.PeerSecret}
}

type scrapedNames struct {
	gate   *gate
	secret []byte
}

func (n scrapedNames) Topic(name string) string { return n.label(access.Topic, name) }

func (n scrapedNames) Group(id string) string { return n.label(access.Group, id) }

// label gives a hidden name a stand-in that is the same on every broker, so that
// sums and alerts still work. Without the cluster's secret, no guess at the name
// can be checked against it. No topic's name has parentheses.
func (n scrapedNames) label(resource access.Resource, name string) string {
	if n.gate.has(access.Describe, resource, name) {
		return name
	}
	mac := hmac.New(sha256.New, n.secret)
	_, _ = fmt.Fprintf(mac, "varve metrics label %d %s", resource, name) // A hash takes any write.
	return fmt.Sprintf("(hidden-%x)", mac.Sum(nil)[:8])
}
