package coordinator

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata/model"
)

// Kind names a group's protocol.
type Kind string

// These are what Kafka calls a group's type. They are stored in Postgres.
const (
	Classic  Kind = "classic"
	Consumer Kind = "consumer"
)

// machine is the state machine of one group: a *classic.Group or a *consumer.Group.
type machine interface {
	State() group.State
	ProtocolType() string
	Revision() uint64
	Snapshot() []byte
	Bytes() int64
	Leave(now time.Time, ids []group.Identity) []error
	Expire(now time.Time)
	NextDeadline() time.Time
	Resume(now time.Time)
}

func kindOf(m machine) Kind {
	if _, ok := m.(*consumer.Group); ok {
		return Consumer
	}
	return Classic
}

// restore rebuilds a group from its stored state. It never fails: a group that cannot be read starts empty, which costs
// its members a rebalance and none of their offsets.
func (c *Coordinator) restore(stored model.Group) machine {
	var m machine
	var err error
	switch Kind(stored.Kind) {
	case "":
		m = classic.New(c.config.Settings)
	case Classic:
		m, err = classic.Restore(time.Now(), c.config.Settings, stored.Snapshot)
	case Consumer:
		m, err = consumer.Restore(time.Now(), c.config.Settings, stored.Snapshot)
	default:
		err = fmt.Errorf("%w: this Varve knows no group of kind %q", group.ErrBadSnapshot, stored.Kind)
	}
	if err != nil {
		c.log.Error("taking a group as empty; its members must join again", "group", stored.ID, "error", err)
		return classic.New(c.config.Settings)
	}
	return m
}

// entry is one group in memory. Its shard's lock guards it.
type entry struct {
	id      string
	machine machine
	// queued is the machine's revision when its last write was queued, and written is that write.
	queued  uint64
	written queuedWrite
	// stored says that the group has a row in Postgres, or soon will. An entry without one is dropped as soon as it has
	// no deadline.
	stored bool
	// bytes is what the entry contributes to shard.bytes.
	bytes int64
}

// answer is a reply that may be sent to the client once its write has committed.
type answer struct {
	classic.Reply
	written queuedWrite
}

// shard holds the groups of one group shard, while this broker leads it.
type shard struct {
	writer *writer
	// bytes adds up the groups in memory. It changes only under the lock.
	bytes atomic.Int64

	mu         sync.Mutex
	leadership model.Leadership
	// releasedEpoch is the highest epoch at which the shard must not be served.
	releasedEpoch int32
	groups        map[string]*entry // nil unless serving
	// due has, for each group with a deadline, a time that is no later than that deadline.
	due map[*entry]time.Time
	// parked has the joins and syncs that wait for their reply, and tickets is the last ticket given to one.
	parked  map[classic.Ticket]chan<- answer
	tickets classic.Ticket
}

func (s *shard) lockIfServing() bool {
	s.mu.Lock()
	if s.groups == nil {
		s.mu.Unlock()
		return false
	}
	return true
}

// needsLoad reports whether the shard has been neither loaded nor released under that leadership.
func (s *shard) needsLoad(leadership model.Leadership) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return leadership.Epoch > s.releasedEpoch && (s.groups == nil || s.leadership != leadership)
}

// serve begins to serve the groups that were loaded, unless the leadership has been released meanwhile.
func (s *shard) serve(leadership model.Leadership, machines map[string]machine) {
	s.release(leadership.Epoch - 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if leadership.Epoch <= s.releasedEpoch {
		return
	}
	s.leadership = leadership
	s.groups = make(map[string]*entry, len(machines))
	s.due = map[*entry]time.Time{}
	s.parked = map[classic.Ticket]chan<- answer{}
	for id, m := range machines {
		s.groups[id] = &entry{id: id, machine: m, queued: m.Revision(), stored: true}
		s.afterChange(s.groups[id])
	}
}

// release stops serving at epoch and below. Writes that are queued still go ahead.
func (s *shard) release(epoch int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releasedEpoch = max(s.releasedEpoch, epoch)
	if s.leadership.Epoch > epoch {
		return
	}
	for _, parked := range s.parked {
		parked <- answer{Reply: classic.Reply{Err: ErrNotCoordinator}}
	}
	s.groups, s.due, s.parked = nil, nil, nil
	s.bytes.Store(0)
}

// machine returns the group's machine, or nil.
func (s *shard) machine(id string) machine {
	if e := s.groups[id]; e != nil {
		return e.machine
	}
	return nil
}

// checkGroupLimit refuses a group that is not in memory if the shard is full.
func (s *shard) checkGroupLimit(id string) error {
	if s.groups[id] == nil && len(s.groups) >= maxGroupsPerShard {
		return ErrTooManyGroups
	}
	return nil
}

// install makes m the group's machine, in place of an empty one if there is one.
func (s *shard) install(id string, m machine) *entry {
	e := s.groups[id]
	if e == nil {
		e = &entry{id: id}
		s.groups[id] = e
	}
	if e.machine != m {
		e.machine, e.queued = m, 0
	}
	return e
}

func (s *shard) resize(e *entry, bytes int64) {
	s.bytes.Add(bytes - e.bytes)
	e.bytes = bytes
}

func (s *shard) forget(e *entry) {
	s.resize(e, 0)
	delete(s.groups, e.id)
	delete(s.due, e)
}

// afterChange must follow every call that may have changed a machine. It queues the write, passes on the replies, and
// notes the next deadline. It returns the write that a reply to the call must wait for.
func (s *shard) afterChange(e *entry) queuedWrite {
	s.resize(e, int64(len(e.id))+e.machine.Bytes())
	if revision := e.machine.Revision(); revision != e.queued {
		e.queued = revision
		e.stored = true
		e.written = s.writer.save(s, e)
	}
	if g, ok := e.machine.(*classic.Group); ok {
		for _, reply := range g.Replies() {
			s.parked[reply.Ticket] <- answer{Reply: reply, written: e.written}
			delete(s.parked, reply.Ticket)
		}
	}
	switch next := e.machine.NextDeadline(); {
	case !next.IsZero():
		s.due[e] = next
	case e.stored:
		delete(s.due, e)
	default:
		s.forget(e)
	}
	return e.written
}

// park returns a ticket whose answer will be sent to answered, which must be buffered.
func (s *shard) park(answered chan<- answer) classic.Ticket {
	s.tickets++
	s.parked[s.tickets] = answered
	return s.tickets
}

// snapshot returns the group as it is now, which covers every revision queued so far.
func (s *shard) snapshot(e *entry) model.Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := e.machine
	return model.Group{
		ID:           e.id,
		Kind:         string(kindOf(m)),
		ProtocolType: m.ProtocolType(),
		State:        string(m.State()),
		Snapshot:     m.Snapshot(),
	}
}
