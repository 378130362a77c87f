package cluster

import (
	"maps"
	"slices"
	"strings"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// View is the cluster at one moment. It is never changed, so it needs no lock.
type View struct {
	// Brokers are in the order of their node ids.
	Brokers []model.Broker
	// Shards are the group shards, by id.
	Shards []model.Leadership
	// Access is the users, ACLs and quotas.
	Access        *access.Policy
	accessVersion int64
	*topicSet
}

// topicSet is shared by successive views until a topic changes.
type topicSet struct {
	version int64
	// byID also holds deleted topics, until their leaders have released them.
	byID   map[model.TopicID]*model.Topic
	byName map[string]*model.Topic
	sorted []*model.Topic
}

func emptyView() *View {
	return &View{
		Access:   access.NewPolicy(access.State{}),
		Shards:   make([]model.Leadership, model.GroupShards),
		topicSet: &topicSet{byID: map[model.TopicID]*model.Topic{}, byName: map[string]*model.Topic{}},
	}
}

// with returns a copy of the set in which some topics have changed. Only the changed names are sorted; they are then
// merged with the rest, which are in order already.
func (s *topicSet) with(version int64, changed []*model.Topic) *topicSet {
	next := &topicSet{version: version, byID: maps.Clone(s.byID), byName: maps.Clone(s.byName)}
	names := make([]string, len(changed))
	for i, t := range changed {
		next.byID[t.ID], names[i] = t, t.Name
		if !t.Deleted {
			next.byName[t.Name] = t
		} else if named := next.byName[t.Name]; named != nil && named.ID == t.ID {
			delete(next.byName, t.Name)
		}
	}
	slices.Sort(names)
	next.sorted = make([]*model.Topic, 0, len(next.byName))
	rest := s.sorted
	for _, name := range slices.Compact(names) {
		at, existed := slices.BinarySearchFunc(rest, name, func(t *model.Topic, name string) int {
			return strings.Compare(t.Name, name)
		})
		next.sorted, rest = append(next.sorted, rest[:at]...), rest[at:]
		if existed {
			rest = rest[1:]
		}
		if t := next.byName[name]; t != nil {
			next.sorted = append(next.sorted, t)
		}
	}
	next.sorted = append(next.sorted, rest...)
	return next
}

// apply returns the view after change, and whether it differs in more than the brokers' inline demand. It keeps the old
// Access, which the caller replaces if the version has changed.
func (v *View) apply(change model.LayoutChange) (*View, bool) {
	next := new(*v)
	next.Brokers = change.Brokers
	next.accessVersion = change.AccessVersion
	if change.Version == v.version && len(change.Topics) == 0 && len(change.Shards) == 0 {
		return next, !slices.EqualFunc(v.Brokers, next.Brokers, func(a, b model.Broker) bool {
			return a.Session == b.Session && a.Draining == b.Draining && a.Lapsed == b.Lapsed
		})
	}
	next.Shards = slices.Clone(v.Shards)
	for _, shard := range change.Shards {
		next.Shards[shard.ID] = shard
	}
	next.topicSet = v.with(change.Version, change.Topics)
	maps.DeleteFunc(next.byID, func(_ model.TopicID, t *model.Topic) bool {
		return t.Deleted && !next.hasLeader(t)
	})
	return next, true
}

func (v *View) hasLeader(t *model.Topic) bool {
	return slices.ContainsFunc(t.Partitions, func(p model.Partition) bool { return v.Broker(p.Leader) != nil })
}

// Version rises with each change of topics or leaders.
func (s *topicSet) Version() int64 { return s.version }

// Topics returns the live topics in the order of their names.
func (s *topicSet) Topics() []*model.Topic { return s.sorted }

// Topic returns the live topic of that name, or nil.
func (s *topicSet) Topic(name string) *model.Topic { return s.byName[name] }

// TopicByID returns the live topic with that id, or nil.
func (s *topicSet) TopicByID(id model.TopicID) *model.Topic {
	if t := s.byID[id]; t != nil && !t.Deleted {
		return t
	}
	return nil
}

// Broker returns the broker of a session, or nil if it is fenced or is nobody.
func (v *View) Broker(session model.SessionID) *model.Broker {
	for i := range v.Brokers {
		if v.Brokers[i].Session == session {
			return &v.Brokers[i]
		}
	}
	return nil
}

// eligibleLeaders returns the brokers that are not shutting down. One whose lease has lapsed stays eligible until it is
// fenced, so that a restart of Postgres moves nothing.
func (v *View) eligibleLeaders() []model.SessionID {
	var sessions []model.SessionID
	for _, b := range v.Brokers {
		if !b.Draining {
			sessions = append(sessions, b.Session)
		}
	}
	return sessions
}

// SameTopics reports whether the views are sure to agree on topics and leaders.
func (v *View) SameTopics(other *View) bool { return v.topicSet == other.topicSet }
