package metrics

import (
	"sync"
	"sync/atomic"
)

// MaxTopics is how many topics get series of their own on one broker.
const MaxTopics = 1000

// Other is the label under which topics or groups are added up once MaxTopics or MaxLags is reached. No topic can have
// this name.
const Other = "(other)"

// Topic counts the traffic of one topic's partitions on this broker.
type Topic struct {
	producedBytes, producedRecords, fetchedBytes atomic.Int64
	// listing is guarded by the lock of Topics.
	listing listing
}

// listing says whether a topic has series of its own or is counted under Other. It is decided once, at the first scrape
// after the topic's first traffic, so that idle topics take no series and no counter ever falls.
type listing int

const (
	unlisted listing = iota
	byName
	underOther
)

// Produced counts a batch that has been given offsets.
func (t *Topic) Produced(bytes int, records int32) {
	t.producedBytes.Add(int64(bytes))
	t.producedRecords.Add(int64(records))
}

// Fetched counts batches that go into an answer.
func (t *Topic) Fetched(bytes int) { t.fetchedBytes.Add(int64(bytes)) }

type traffic struct{ producedBytes, producedRecords, fetchedBytes int64 }

func (t *Topic) traffic() traffic {
	return traffic{t.producedBytes.Load(), t.producedRecords.Load(), t.fetchedBytes.Load()}
}

func (t *traffic) add(more traffic) {
	t.producedBytes += more.producedBytes
	t.producedRecords += more.producedRecords
	t.fetchedBytes += more.fetchedBytes
}

type trafficCounters struct{ producedBytes, producedRecords, fetchedBytes sampled }

func (c trafficCounters) emit(emit emitter, t traffic, labels ...string) {
	emit(c.producedBytes, float64(t.producedBytes), labels...)
	emit(c.producedRecords, float64(t.producedRecords), labels...)
	emit(c.fetchedBytes, float64(t.fetchedBytes), labels...)
}

// Topics counts traffic, in all and by topic.
type Topics struct {
	inAll, byTopic trafficCounters

	mu     sync.Mutex
	topics map[string]*Topic
	named  int
	// deleted is the traffic of deleted topics, and deletedOther the part that was under Other.
	deleted, deletedOther traffic
}

func newTopics(s section) *Topics {
	return &Topics{
		topics: map[string]*Topic{},
		inAll: trafficCounters{
			s.sampledCounter("varve_produced_bytes_total",
				"Bytes of the batches that were given offsets here, compressed as they were sent. Duplicates and "+
					"refused batches are left out."),
			s.sampledCounter("varve_produced_records_total", "Records in those batches."),
			s.sampledCounter("varve_fetched_bytes_total",
				"Bytes of the batches that were read here for Fetch requests."),
		},
		byTopic: trafficCounters{
			s.sampledCounter("varve_topic_produced_bytes_total", "Produced bytes, by topic.", "topic"),
			s.sampledCounter("varve_topic_produced_records_total", "Produced records, by topic.", "topic"),
			s.sampledCounter("varve_topic_fetched_bytes_total", "Fetched bytes, by topic.", "topic"),
		},
	}
}

// Of returns the counters of a topic, for its partitions to keep.
func (ts *Topics) Of(name string) *Topic {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.topics[name] == nil {
		ts.topics[name] = new(Topic)
	}
	return ts.topics[name]
}

// Retain drops the series of the topics that no longer exist.
func (ts *Topics) Retain(exists func(name string) bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for name, t := range ts.topics {
		if exists(name) {
			continue
		}
		delete(ts.topics, name)
		ts.deleted.add(t.traffic())
		switch t.listing {
		case byName:
			ts.named--
		case underOther:
			ts.deletedOther.add(t.traffic())
		case unlisted:
		}
	}
}

func (ts *Topics) total() traffic {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	total := ts.deleted
	for _, t := range ts.topics {
		total.add(t.traffic())
	}
	return total
}

// series returns the traffic under each value of the topic label.
func (ts *Topics) series() map[string]traffic {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	series, other := make(map[string]traffic, ts.named+1), ts.deletedOther
	for name, t := range ts.topics {
		switch counted := t.traffic(); {
		case counted == traffic{}:
		case t.listing == byName:
			series[name] = counted
		case t.listing == unlisted && ts.named < MaxTopics:
			t.listing, series[name] = byName, counted
			ts.named++
		default:
			t.listing = underOther
			other.add(counted)
		}
	}
	if other != (traffic{}) {
		series[Other] = other
	}
	return series
}

func (ts *Topics) sample(emit emitter, names Names) {
	ts.inAll.emit(emit, ts.total())
	if names == nil {
		return
	}
	for name, counted := range ts.series() {
		if name != Other {
			name = names.Topic(name)
		}
		ts.byTopic.emit(emit, counted, name)
	}
}
