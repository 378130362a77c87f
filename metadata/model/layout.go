package model

import (
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/topicconfig"
)

// BrokerSettings are the flags of one broker that the others go by, so that
// brokers may differ in them while they are restarted one at a time. The JSON
// is stored in sessions.settings. A broker of the first release has none.
type BrokerSettings struct {
	// Protocols has Kafka's name for what each listener speaks, such as SASL_SSL.
	Protocols []string `json:"protocols"`
	// PeerTLS says that its peer listener speaks TLS.
	PeerTLS    bool          `json:"peer_tls"`
	InlineRate int64         `json:"inline_rate"`
	Lease      time.Duration `json:"lease_ns"`
	GCGrace    time.Duration `json:"gc_grace_ns"`
}

// GroupShards is how many shards the consumer groups hash to.
const GroupShards = 64

// TopicID names a topic for good; a name can be reused.
type TopicID = uuid.UUID

// Broker is a session that has joined and is not fenced.
type Broker struct {
	Session     SessionID
	NodeID      int32
	Addresses   []string
	PeerAddress string
	Draining    bool
	// Lapsed says that the lease has run out, so the broker may be dead.
	Lapsed bool
	// InlineDemand is how many bytes a second it would like to commit inline.
	InlineDemand int64
	// Settings is nil for a broker of the first release.
	Settings *BrokerSettings
}

// Seat is something that one session leads: a partition or a group shard. Each
// change of leader raises the epoch.
type Leadership struct {
	// ID is unique among partitions, or among shards.
	ID     int64
	Leader SessionID
	Epoch  int32
}

// Partition is one partition's place in the layout.
type Partition struct {
	Leadership
	Index    int32
	LogStart int64
}

// Topic is a topic with its partitions in order. It is never changed once read.
type Topic struct {
	ID   TopicID
	Name string
	// Overrides are the settings that were chosen for the topic, and Config those
	// in force. Both follow from Stored.
	Overrides map[string]string
	Config    topicconfig.Config
	Stored    topicconfig.Stored
	// ReplicationFactor is only reported: Varve has no replicas.
	ReplicationFactor int16
	Deleted           bool
	Partitions        []Partition
}

// LayoutChange is every broker, and the topics and shards that changed since
// some version.
type LayoutChange struct {
	Version int64
	// AccessVersion changes when users or ACLs do.
	AccessVersion int64
	Topics        []*Topic
	Shards        []Leadership
	Brokers       []Broker
}

// Move gives a seat, if it is still at Epoch, to another session or to nobody.
type Move struct {
	ID    int64
	Epoch int32
	To    SessionID
}

// Handover is what a leader that has stopped appending tells the next one.
type Handover struct {
	Partition    int64
	Epoch        int32
	LogEndOffset int64
	// ReplayFrom is at most the id of the first journal row above the checkpoint.
	ReplayFrom int64
}
