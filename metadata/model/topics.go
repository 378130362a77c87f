package model

import (
	"errors"
	"fmt"

	"github.com/varvelog/varve/metadata/topicconfig"
)

// SettingsChange replaces a topic's overrides by what Edit makes of the current
// ones. An error from Edit refuses the topic.
type SettingsChange struct {
	Topic TopicID
	Edit  func(overrides map[string]string) (map[string]string, error)
}

// Every broker holds every topic and partition in memory.
const (
	MaxTopics     = 50_000
	MaxPartitions = 200_000
)

// Refusals of a change to a topic. None of them changes anything.
var (
	ErrTopicExists    = errors.New("the topic already exists")
	ErrTopicDeleting  = errors.New("a topic of that name is still being deleted")
	ErrUnknownTopic   = errors.New("no such topic")
	ErrPartitionCount = errors.New("the topic's partition count has changed")

	ErrTooManyTopics     = fmt.Errorf("a cluster holds at most %d topics", MaxTopics)
	ErrTooManyPartitions = fmt.Errorf("a cluster holds at most %d partitions", MaxPartitions)
)

// NewTopic is a topic to create, with one partition for each of Leaders.
type NewTopic struct {
	ID       TopicID
	Name     string
	Settings topicconfig.Stored
	// ReplicationFactor counts as 1 if it is left at 0.
	ReplicationFactor int16
	Leaders           []SessionID
}

// Growth appends one partition for each of Leaders to a topic that has exactly
// Current partitions.
type Growth struct {
	Topic   TopicID
	Current int
	Leaders []SessionID
}
