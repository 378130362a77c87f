// Package importapi has the requests through which `varve import` fills a topic with another cluster's batches, and
// their responses. They are Varve's own, and travel over the Kafka port like any others. docs/format/import.md says
// what each one does.
//
// The types implement kmsg.Request and kmsg.Response, so franz-go can send them. Its client must give ClientName as its
// software name, and have each of Keys among its MaxVersions.
package importapi

import "github.com/twmb/franz-go/pkg/kerr"

// ClientName is the software name to which ApiVersions advertises these APIs. No other client is told of them.
const ClientName = "varve-import"

// The keys lie far above Kafka's, and apart from those that other vendors use.
const (
	BeginKey    = 22000
	DescribeKey = 22001
	AppendKey   = 22002
	StopKey     = 22003
	PromoteKey  = 22004
)

// Keys has the name of each API, by its key.
var Keys = map[int16]string{
	BeginKey:    "ImportBegin",
	DescribeKey: "ImportDescribe",
	AppendKey:   "ImportAppend",
	StopKey:     "ImportStop",
	PromoteKey:  "ImportPromote",
}

// MaxVersion is the newest version of each API.
const MaxVersion = 0

// MaxReasonBytes is how much of the reason for a stop is kept.
const MaxReasonBytes = 500

// These are the Kafka errors that have a meaning of their own here. None of them is cured by a plain retry.
var (
	// ErrHasRecords refuses to begin with a topic that has records of its own.
	ErrHasRecords = kerr.TopicAlreadyExists
	// ErrOtherSource refuses to begin with a topic that comes from another cluster, or from another topic of that name.
	ErrOtherSource = kerr.InconsistentClusterID
	// ErrOldBroker refuses to begin while a broker of the first release is in the cluster.
	ErrOldBroker = kerr.UnsupportedVersion
	// ErrNotImporting refuses a request for a topic that was never imported, or whose promotion has begun.
	ErrNotImporting = kerr.InvalidTopicException
	// ErrStopped refuses to append to a partition that has been stopped, or to promote its topic.
	ErrStopped = kerr.PolicyViolation
	// ErrWrongEnd refuses to append or to promote, because the log does not end where the request says.
	ErrWrongEnd = kerr.OutOfOrderSequenceNumber
)

// State is how far the import of a topic has come.
type State int8

// A topic goes through these in order. Brokers end Adopting and Promoting by themselves, usually within a second.
const (
	NotImported State = 0
	Adopting    State = 1
	Importing   State = 2
	Promoting   State = 3
	Promoted    State = 4
)

// Source is the topic that is copied.
type Source struct {
	ClusterID string
	// TopicID is zero if the source has no topic ids.
	TopicID [16]byte
}

// BeginRequest makes topics ready for an import, or brings them up to date with their source. Any broker answers it.
type BeginRequest struct {
	versioned
	Topics []BeginTopic
}

// BeginTopic is one topic as its source has it.
type BeginTopic struct {
	Topic      string
	Source     Source
	Partitions int32
	// ReplicationFactor is only reported back to clients.
	ReplicationFactor int16
	// LeaderEpoch is the highest of the source's partitions, or -1. The epochs here are kept above it.
	LeaderEpoch int32
	// Configs replace all the topic's settings.
	Configs []Config
}

// Config is one topic setting.
type Config struct{ Name, Value string }

// DescribeRequest asks for the imports of some topics. With none named, it asks for all that are or were imported. Any
// broker answers it.
type DescribeRequest struct {
	versioned
	Topics []string
}

// StopRequest records why partitions cannot be copied any further. Any broker answers it.
type StopRequest struct {
	versioned
	Topics []StopTopic
}

// StopTopic is the partitions to stop in one topic.
type StopTopic struct {
	Topic string
	// TopicID is the topic's id here.
	TopicID [16]byte
	Stops   []Stop
}

// Stop is why a partition was stopped. In a request, an empty reason lets the partition go on.
type Stop struct {
	Partition int32
	Reason    string
}

// PromoteRequest ends the import of topics, and opens them for writing. Any broker answers it.
type PromoteRequest struct {
	versioned
	Topics []PromoteTopic
}

// PromoteTopic is one topic to promote.
type PromoteTopic struct {
	Topic string
	// TopicID is the topic's id here.
	TopicID [16]byte
	// Ends has the source's high watermark for each partition, in order. The logs here must end there.
	Ends []int64
}

// TopicsResponse answers every request but an AppendRequest. It has the request's topics in order.
type TopicsResponse struct {
	versioned
	key int16
	// ErrorCode, if set, refuses the whole request.
	ErrorCode    int16
	ErrorMessage string
	Topics       []Topic
}

// Topic is a topic's import, as it is after the request. If the topic exists, it is described even after an error.
type Topic struct {
	Topic        string
	ErrorCode    int16
	ErrorMessage string
	// TopicID is the topic's id here.
	TopicID    [16]byte
	Partitions int32
	State      State
	Source     Source
	// Ends has, once the topic is Promoted, the offset up to which each partition is a copy of its source.
	Ends  []int64
	Stops []Stop
}

// AppendRequest adds the source's batches to partitions that have one leader, which must answer it. A connection may
// have many in flight, and they take effect in order.
type AppendRequest struct {
	versioned
	Topics []AppendTopic
}

// AppendTopic is what an AppendRequest has for one topic.
type AppendTopic struct {
	// TopicID is the topic's id here.
	TopicID    [16]byte
	Partitions []AppendPartition
}

// AppendPartition is all that the source has from offset From up to End.
type AppendPartition struct {
	Partition int32
	// From is where the log here must end. In a new partition that is 0, wherever the source starts.
	From int64
	// End is where the log is to end. It is above the end of the last batch only if the source has nothing between.
	End int64
	// LogStart is where the log is to start. It is at most End, and is ignored unless it moves the start forward.
	LogStart int64
	// Batches are whole batches as the source sent them, or none. They may leave gaps, and none begins below From.
	Batches []byte
}

// AppendResponse has the request's topics and partitions in order.
type AppendResponse struct {
	versioned
	// ErrorCode, if set, refuses the whole request.
	ErrorCode    int16
	ErrorMessage string
	Topics       []AppendedTopic
}

// AppendedTopic is the outcome for one AppendTopic.
type AppendedTopic struct {
	TopicID    [16]byte
	Partitions []AppendedPartition
}

// AppendedPartition is the outcome of one AppendPartition. With no error, all of it is durable. After an error, some of
// its first batches may have been stored.
type AppendedPartition struct {
	Partition    int32
	ErrorCode    int16
	ErrorMessage string
	// End is the From that the leader would take next, or -1 if this broker does not know.
	End int64
}
