package model

import (
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/topicconfig"
)

// These limits exist because every broker holds every topic and partition in memory.
const (
	MaxTopics     = 50_000
	MaxPartitions = 200_000
)

// These errors refuse a change to a topic, and leave it as it was.
var (
	ErrTopicExists    = errors.New("the topic already exists")
	ErrTopicDeleting  = errors.New("a topic of that name is still being deleted")
	ErrUnknownTopic   = errors.New("no such topic")
	ErrPartitionCount = errors.New("the topic's partition count has changed")

	ErrTooManyTopics     = fmt.Errorf("a cluster holds at most %d topics", MaxTopics)
	ErrTooManyPartitions = fmt.Errorf("a cluster holds at most %d partitions", MaxPartitions)
)

// TopicID identifies a topic for good, unlike its name, which can be reused.
type TopicID = uuid.UUID

// Topic is a topic with its partitions in order. It is never changed once read.
type Topic struct {
	ID   TopicID
	Name string
	// Overrides are the settings that were chosen for the topic, and Config is all the settings in force. Both are
	// derived from Stored.
	Overrides map[string]string
	Config    topicconfig.Config
	Stored    topicconfig.Stored
	// ReplicationFactor is only reported: Varve has no replicas.
	ReplicationFactor int16
	Deleted           bool
	Partitions        []Partition
	// Import is nil unless the topic is, or was, imported.
	Import *Import
}

// Partition is one partition of a topic, with its leader.
type Partition struct {
	Leadership
	Index    int32
	LogStart int64
}

// TopicPartition names a partition as clients do.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// NewTopic is a topic to create, with one partition for each of Leaders.
type NewTopic struct {
	ID       TopicID
	Name     string
	Settings topicconfig.Stored
	// ReplicationFactor counts as 1 if it is left at 0.
	ReplicationFactor int16
	Leaders           []SessionID
	// Import is set if the topic is made for one.
	Import *Import
}

// Growth appends one partition for each of Leaders to a topic that has exactly Current partitions.
type Growth struct {
	Topic   TopicID
	Current int
	Leaders []SessionID
	// Epoch is the leader epoch at which the partitions begin.
	Epoch int32
}

// SettingsChange replaces a topic's overrides by what Edit makes of the current ones. An error from Edit refuses the
// change.
type SettingsChange struct {
	Topic TopicID
	Edit  func(overrides map[string]string) (map[string]string, error)
}
