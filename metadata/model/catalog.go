package model

import (
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/access"
)

// Catalog is what a restore needs besides the indexes. Its JSON is a stored
// format: see docs/format/catalog.md.
type Catalog struct {
	ClusterID   uuid.UUID `json:"cluster_id"`
	Incarnation int64     `json:"incarnation"`
	// TakenAt is by the database's clock, in Unix milliseconds.
	TakenAt int64 `json:"taken_at"`
	CatalogContents
	// Offsets is empty in a snapshot, which reads them one at a time.
	Offsets []CatalogOffset `json:"offsets,omitempty"`

	// A change to the rest alone does not call for a new catalog.

	NextProducerID int64 `json:"next_producer_id"`
	MaxLeaderEpoch int32 `json:"max_leader_epoch"`
	// TieredEnds has, for each topic, how far each partition was checkpointed.
	TieredEnds    map[TopicID][]int64 `json:"tiered_ends,omitempty"`
	DeletedTopics []TopicID           `json:"deleted_topics,omitempty"`
	// PendingEnds must all be reached before a restore may use Offsets.
	PendingEnds []PendingEnd `json:"pending_ends,omitempty"`
	// First says that no catalog was recorded before this one.
	First bool `json:"first,omitempty"`
}

// CatalogContents is, with the group offsets, the part of a catalog whose every
// change goes to the bucket. Each field has its entry in catalogSections.
type CatalogContents struct {
	Topics []CatalogTopic `json:"topics,omitempty"`
	access.State
}

// CatalogTopic is a live topic.
type CatalogTopic struct {
	ID         TopicID            `json:"id"`
	Name       string             `json:"name"`
	Overrides  map[string]string  `json:"overrides"`
	Partitions []CatalogPartition `json:"partitions"`
	// DefaultRetentionMs marks retention.ms in Overrides as a default, if the two are equal.
	DefaultRetentionMs *int64 `json:"default_retention_ms,omitempty"`
	// ReplicationFactor is nil for a topic of the first release, and then reads as 1.
	ReplicationFactor *int16 `json:"replication_factor,omitempty"`
}

// CatalogPartition is one partition of a live topic.
type CatalogPartition struct {
	LogStart int64          `json:"log_start"`
	Restores []RestorePoint `json:"restores,omitempty"`
}

// RestorePoint says that a restore cut a partition at End and went on at
// LeaderEpoch. What earlier epochs wrote above End is not part of the log.
type RestorePoint struct {
	LeaderEpoch int32 `json:"leader_epoch"`
	End         int64 `json:"end"`
}

// CatalogStatus describes the catalog in the bucket.
type CatalogStatus struct {
	// Serial is 0 until the first attempt to write one.
	Serial int64
	// Key is of the last one recorded, or empty.
	Key                  string
	Digest, TopicsDigest []byte
	// Age counts from the snapshot of the one at Key.
	Age time.Duration
	// LacksPartition says that a live partition is not in it.
	LacksPartition bool
}

// CatalogOffset is a group's position in one partition.
type CatalogOffset struct {
	Group       []byte  `json:"group"`
	Topic       TopicID `json:"topic"`
	Partition   int32   `json:"partition"`
	Offset      int64   `json:"offset"`
	LeaderEpoch int32   `json:"leader_epoch"`
	Metadata    []byte  `json:"metadata,omitempty"`
}

// PendingEnd is where a partition ended in a catalog's snapshot, if the bucket
// lacked some of it. The catalog's group offsets may count on those records, as
// the output of what the groups have consumed.
type PendingEnd struct {
	Topic     TopicID `json:"topic"`
	Partition int32   `json:"partition"`
	End       int64   `json:"end"`
	// Committing are the producers whose transactions had committed, and had no marker here yet.
	Committing []int64 `json:"committing,omitempty"`
	// PartitionID is the partition's id in this database. It is not stored, since a restore assigns new ids.
	PartitionID int64 `json:"-"`
}
