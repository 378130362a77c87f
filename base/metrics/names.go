package metrics

import "net/http"

// Names gives the labels under which one scrape sees topics and groups. Two
// topics never share a label.
type Names interface {
	Topic(name string) string
	Group(id string) string
}

// AllNames labels everything with its own name.
type AllNames struct{}

// Topic returns the name.
func (AllNames) Topic(name string) string { return name }

// Group returns the id.
func (AllNames) Group(id string) string { return id }

// LabelWith has each scrape take its labels from what namesFor returns. If that
// is nil, the scrape gets no series by topic, and no figures of the whole cluster.
func (s *Set) LabelWith(namesFor func(*http.Request) Names) { s.namesFor = namesFor }
