package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"

	"github.com/varvelog/varve/metadata/access"
)

// MetricNames gives the labels for topics and groups in a scrape of the metrics. It hides the names that the scraper
// may not describe.
type MetricNames struct {
	ACL *Checker
	// Secret is one that all brokers share.
	Secret []byte
}

// Topic returns the label of a topic.
func (n MetricNames) Topic(name string) string { return n.label(access.Topic, name) }

// Group returns the label of a group.
func (n MetricNames) Group(id string) string { return n.label(access.Group, id) }

// label replaces a hidden name with a keyed hash. That is the same on every broker, so sums and alerts still work, but
// nobody can check a guess at the name without the secret. The parentheses keep it apart from every real topic name.
func (n MetricNames) label(resource access.Resource, name string) string {
	if n.ACL.Has(access.Describe, resource, name) {
		return name
	}
	mac := hmac.New(sha256.New, n.Secret)
	_, _ = fmt.Fprintf(mac, "varve metrics label %d %s", resource, name) // A hash takes any write.
	return fmt.Sprintf("(hidden-%x)", mac.Sum(nil)[:8])
}
