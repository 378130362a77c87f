// Package group holds what the two group protocols share: settings, limits, identities and errors. The rules themselves
// are pure state machines in the sub-packages classic and consumer, which take the time as an argument and do no I/O.
package group

import (
	"bytes"
	"cmp"
	"time"
)

// Limits on what one group may hold.
const (
	// MaxIDBytes bounds a group id, which has to fit a Postgres index entry.
	MaxIDBytes = 1024
	// MaxNameBytes bounds instance ids, racks, protocol names and the like, which every version of a description must
	// be able to carry.
	MaxNameBytes = 1024
	// MaxMembers bounds a group, counting member ids that were handed out and not yet used.
	MaxMembers = 2000
	// MaxMemberBytes bounds one member's ids, protocols and subscription together.
	MaxMemberBytes = 1 << 20
	// MaxGroupBytes bounds the sum of those over a group. It separately bounds the assignments of a generation.
	MaxGroupBytes = 32 << 20
	// MaxProtocols bounds the assignors that a classic member offers.
	MaxProtocols = 64
	// MaxPatternBytes bounds a subscription pattern.
	MaxPatternBytes = 16 << 10
	// MaxOffsetMetadataBytes bounds the text that is committed with an offset.
	MaxOffsetMetadataBytes = 4096
)

// MemberOverheadBytes is about what a member takes in memory besides what MaxMemberBytes counts.
const MemberOverheadBytes = 512

// Settings are the timings of both protocols.
type Settings struct {
	// InitialDelay is how long an empty classic group waits for more members after each join.
	InitialDelay time.Duration
	// MinSessionTimeout and MaxSessionTimeout bound what a classic member may ask for.
	MinSessionTimeout, MaxSessionTimeout time.Duration
	// SessionTimeout is the session timeout of every member of a consumer-protocol group.
	SessionTimeout time.Duration
	// HeartbeatInterval is how often such a member sends heartbeats once it has its target assignment, and
	// ReconcileInterval how often until then.
	HeartbeatInterval, ReconcileInterval time.Duration
}

// DefaultSettings returns Kafka's timeouts. The heartbeat intervals are shorter than Kafka's 5 s, since they set the
// pace of a rebalance and cost no I/O.
func DefaultSettings() Settings {
	return Settings{
		InitialDelay:      3 * time.Second,
		MinSessionTimeout: 6 * time.Second,
		MaxSessionTimeout: 30 * time.Minute,
		SessionTimeout:    45 * time.Second,
		HeartbeatInterval: 2 * time.Second,
		ReconcileInterval: 500 * time.Millisecond,
	}
}

// State is a group's phase, under the name that Kafka's tools print.
type State string

// Classic groups pass through the two rebalance states, consumer-protocol groups through Reconciling.
const (
	Empty               State = "Empty"
	PreparingRebalance  State = "PreparingRebalance"
	CompletingRebalance State = "CompletingRebalance"
	Reconciling         State = "Reconciling"
	Stable              State = "Stable"
)

// ConsumerProtocolType is the protocol type of groups that consume topics.
const ConsumerProtocolType = "consumer"

// Identity names a member. InstanceID is empty unless the member is static (KIP-345).
type Identity struct {
	MemberID   string
	InstanceID string
}

// Find returns the member that id names, given a group's members by member id and by instance id. It returns
// ErrFencedInstance if another member has taken over the instance id.
func Find[M any](id Identity, members, static map[string]*M) (*M, error) {
	m := members[id.MemberID]
	if id.InstanceID != "" {
		current := static[id.InstanceID]
		if current == nil {
			return nil, ErrUnknownMember
		}
		if current != m {
			return nil, ErrFencedInstance
		}
	}
	if m == nil {
		return nil, ErrUnknownMember
	}
	return m, nil
}

// Client says where a member runs, for people who describe the group.
type Client struct {
	ID   string
	Host string
}

// Committer is whoever asks to commit offsets. One from outside the group has no identity and a negative generation.
type Committer struct {
	Identity
	// Generation is the member epoch in a consumer-protocol group.
	Generation int32
	// Transactional commits may come from outside a group that has members.
	Transactional bool
	// PredatesEpochs says that the request's version is from before KIP-848, and so cannot carry a member epoch.
	PredatesEpochs bool
}

// Outsider reports whether the commit claims no membership.
func (c Committer) Outsider() bool {
	return c.Generation < 0 && c.Identity == Identity{}
}

// TopicID identifies a topic for its whole life.
type TopicID = [16]byte

// Partition names one partition of a topic.
type Partition struct {
	Topic TopicID
	Index int32
}

// Compare orders partitions by topic id, then by index.
func (p Partition) Compare(q Partition) int {
	return cmp.Or(bytes.Compare(p.Topic[:], q.Topic[:]), cmp.Compare(p.Index, q.Index))
}

// TopicPartitions is some partitions of one topic.
type TopicPartitions struct {
	Topic   TopicID
	Indexes []int32
}

// ByTopic gathers sorted partitions by topic.
func ByTopic(partitions []Partition) []TopicPartitions {
	var topics []TopicPartitions
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			topics = append(topics, TopicPartitions{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return topics
}

// Earliest returns the earlier of two deadlines, where the zero time means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// Due reports whether a deadline has been reached. The zero time means never.
func Due(deadline, now time.Time) bool {
	return !deadline.IsZero() && !now.Before(deadline)
}
