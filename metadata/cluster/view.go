package cluster

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
)

// View is the cluster at one moment. It is never changed, so it needs no lock.
type View struct {
	// Brokers are in the order of their node ids.
	Brokers []metadata.Broker
	// Shards are the group shards, by id.
	Shards []metadata.Seat
	// Access is the users and ACLs.
	Access        *access.Policy
	accessVersion int64
	*topicSet
}

// topicSet is shared by successive views until a topic changes.
type topicSet struct {
	version int64
	// byID also holds deleted topics, until their leaders have let go.
	byID   map[metadata.TopicID]*metadata.Topic
	byName map[string]*metadata.Topic
	sorted func() []*metadata.Topic
}

func emptyView() *View {
	return &View{
		Access:   access.NewPolicy(access.State{}),
		Shards:   make([]metadata.Seat, metadata.GroupShards),
		topicSet: newTopicSet(0, map[metadata.TopicID]*metadata.Topic{}),
	}
}

func newTopicSet(version int64, byID map[metadata.TopicID]*metadata.Topic) *topicSet {
	s := &topicSet{version: version, byID: byID, byName: make(map[string]*metadata.Topic, len(byID))}
	for _, t := range byID {
		if !t.Deleted {
			s.byName[t.Name] = t
		}
	}
	s.sorted = sync.OnceValue(func() []*metadata.Topic {
		return slices.SortedFunc(maps.Values(s.byName), func(a, b *metadata.Topic) int { return strings.Compare(a.Name, b.Name) })
	})
	return s
}

// apply returns the view after change, and whether it differs in more than the
// brokers' demand.
func (v *View) apply(change metadata.LayoutChange) (*View, bool) {
	next := &View{Brokers: change.Brokers, Shards: v.Shards, topicSet: v.topicSet}
	if change.Version == v.version && len(change.Topics) == 0 && len(change.Shards) == 0 {
		return next, !slices.EqualFunc(v.Brokers, next.Brokers, func(a, b metadata.Broker) bool {
			return a.Session == b.Session && a.Draining == b.Draining && a.Lapsed == b.Lapsed
		})
	}
	next.Shards = slices.Clone(v.Shards)
	for _, shard := range change.Shards {
		next.Shards[shard.ID] = shard
	}
	byID := maps.Clone(v.byID)
	for _, t := range change.Topics {
		byID[t.ID] = t
	}
	maps.DeleteFunc(byID, func(_ metadata.TopicID, t *metadata.Topic) bool { return t.Deleted && !next.hasLeader(t) })
	next.topicSet = newTopicSet(change.Version, byID)
	return next, true
}

func (v *View) hasLeader(t *metadata.Topic) bool {
	return slices.ContainsFunc(t.Partitions, func(p metadata.Partition) bool { return v.Broker(p.Leader) != nil })
}

// Version rises with each change of topics or leaders.
func (s *topicSet) Version() int64 { return s.version }

// Topics returns the live topics in the order of their names.
func (s *topicSet) Topics() []*metadata.Topic { return s.sorted() }

// Topic returns the live topic of that name, or nil.
func (s *topicSet) Topic(name string) *metadata.Topic { return s.byName[name] }

// TopicByID returns the live topic with that id, or nil.
func (s *topicSet) TopicByID(id metadata.TopicID) *metadata.Topic {
	if t := s.byID[id]; t != nil && !t.Deleted {
		return t
	}
	return nil
}

// Broker returns the broker of a session, or nil if it is fenced or is nobody.
func (v *View) Broker(session metadata.SessionID) *metadata.Broker {
	for i := range v.Brokers {
		if v.Brokers[i].Session == session {
			return &v.Brokers[i]
		}
	}
	return nil
}

// staying returns the sessions that seats may be placed on. A lapsed broker
// keeps its share until it is fenced, so that a database restart moves nothing.
func (v *View) staying() []metadata.SessionID {
	var sessions []metadata.SessionID
	for _, b := range v.Brokers {
		if !b.Draining {
			sessions = append(sessions, b.Session)
		}
	}
	return sessions
}

// SameTopics reports whether the views are sure to agree on topics and leaders.
func (v *View) SameTopics(other *View) bool { return v.topicSet == other.topicSet }
