// Package history records what the clients of one topic did and saw, and checks it against Varve's guarantees. It knows
// nothing of brokers, clients or faults.
package history

import (
	"fmt"
	"sync"
)

// ID names a record. A producer sends its serials in rising order.
type ID struct {
	Producer string
	Serial   int
}

func (id ID) String() string { return fmt.Sprintf("%s#%d", id.Producer, id.Serial) }

// Place is a position in the topic.
type Place struct {
	Partition int32
	Offset    int64
}

func (p Place) String() string { return fmt.Sprintf("partition %d offset %d", p.Partition, p.Offset) }

// Entry is a claim that a record is at a place.
type Entry struct {
	ID
	Place
}

// Moment orders events. It comes from History.Now.
type Moment int64

// commit is an attempt to commit a group's offset.
type commit struct {
	Place
	began Moment
	// acknowledged says that the client was told of success.
	acknowledged bool
	// unanswered says that a request got no answer, and so may take effect at any later time.
	unanswered bool

	ended Moment
}

// lookup is an offset that a broker gave, in answer to a request that was sent no earlier than began.
type lookup struct {
	Place
	began Moment
}

type acknowledgement struct {
	Entry
	at Moment
}

// Reading is one consumer's unbroken pass over one partition.
type Reading struct {
	history *History
	reader  string
	from    Place
	entries []Entry
}

// History is safe for concurrent use. The zero value is empty.
type History struct {
	mu               sync.Mutex
	clock            Moment
	sent             map[ID]int32
	acknowledgements []acknowledgement
	readings         []*Reading
	commits          []*commit
	offsetLookups    []lookup
	endLookups       []lookup
	complaints       []string
	// final is nil until the whole log has been read back.
	final map[Place]ID
}

// Now returns a moment after all that has been recorded.
func (h *History) Now() Moment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tick()
}

func (h *History) tick() Moment {
	h.clock++
	return h.clock
}

func (h *History) record(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// Sent notes a record. It must be called before the record is handed to its producer.
func (h *History) Sent(id ID, partition int32) {
	h.record(func() {
		if h.sent == nil {
			h.sent = map[ID]int32{}
		}
		h.sent[id] = partition
	})
}

// Acknowledged notes the place that a producer was told.
func (h *History) Acknowledged(e Entry) {
	h.record(func() { h.acknowledgements = append(h.acknowledgements, acknowledgement{e, h.tick()}) })
}

// BeginReading notes that a consumer has asked for a partition from a place on.
func (h *History) BeginReading(reader string, from Place) *Reading {
	r := &Reading{history: h, reader: reader, from: from}
	h.record(func() { h.readings = append(h.readings, r) })
	return r
}

// Saw notes the next record that the consumer was given.
func (r *Reading) Saw(e Entry) { r.history.record(func() { r.entries = append(r.entries, e) }) }

// Committing notes a commit of a group's offset, and must be called before the commit is sent. The caller passes the
// outcome to the function that it returns.
func (h *History) Committing(at Place) (end func(acknowledged, unanswered bool)) {
	c := &commit{Place: at, unanswered: true}
	h.record(func() { c.began, h.commits = h.tick(), append(h.commits, c) })
	return func(acknowledged, unanswered bool) {
		h.record(func() { c.acknowledged, c.unanswered, c.ended = acknowledged, unanswered, h.tick() })
	}
}

// FoundOffset notes the group's committed offset as a broker gave it, or 0 if it gave none.
func (h *History) FoundOffset(at Place, began Moment) {
	h.record(func() { h.offsetLookups = append(h.offsetLookups, lookup{at, began}) })
}

// FoundEnd notes a partition's end as a broker gave it.
func (h *History) FoundEnd(at Place, began Moment) {
	h.record(func() { h.endLookups = append(h.endLookups, lookup{at, began}) })
}

// Complain notes an error that no fault excuses.
func (h *History) Complain(format string, args ...any) {
	h.record(func() { h.complaints = append(h.complaints, fmt.Sprintf(format, args...)) })
}

// Finish gives the whole log, as read once the producers have stopped.
func (h *History) Finish(log []Entry) {
	h.record(func() {
		h.final = make(map[Place]ID, len(log))
		for _, e := range log {
			h.final[e.Place] = e.ID
		}
	})
}

// String sums up how much there is to check.
func (h *History) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	read := 0
	for _, r := range h.readings {
		read += len(r.entries)
	}
	return fmt.Sprintf("%d records acknowledged, %d read, %d offsets committed, %d offsets and %d ends looked up",
		len(h.acknowledgements), read, len(h.commits), len(h.offsetLookups), len(h.endLookups))
}
