package model

import (
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/access"
)

// Catalog is what a restore needs besides the indexes. Its JSON is a stored format: see docs/format/catalog.md.
type Catalog struct {
	ClusterID   uuid.UUID `json:"cluster_id"`
	Incarnation int64     `json:"incarnation"`
	// TakenAt is by the database's clock, in Unix milliseconds.
	TakenAt int64 `json:"taken_at"`
	CatalogContents
	// Offsets is empty while a catalog is being written, since they are then read one at a time.
	Offsets []CatalogOffset `json:"offsets,omitempty"`

	// A change to the fields below does not by itself call for a new catalog.

	NextProducerID int64 `json:"next_producer_id"`
	MaxLeaderEpoch int32 `json:"max_leader_epoch"`
	// TieredEnds has, for each topic, how far each partition was checkpointed.
	TieredEnds    map[TopicID][]int64 `json:"tiered_ends,omitempty"`
	DeletedTopics []TopicID           `json:"deleted_topics,omitempty"`
	// A restore may use Offsets only if the restored logs reach all of PendingEnds.
	PendingEnds []PendingEnd `json:"pending_ends,omitempty"`
	// First says that no catalog was recorded before this one.
	First bool `json:"first,omitempty"`
}

// CatalogContents is the part of a catalog of which every change must reach the bucket, as must every change of a group
// offset. In package metadata, readContents and restoreContents handle each field.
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
	// Import is nil unless the topic is, or was, imported.
	Import *Import `json:"import,omitempty"`
}

// CatalogPartition is one partition of a live topic.
type CatalogPartition struct {
	LogStart int64          `json:"log_start"`
	Restores []RestorePoint `json:"restores,omitempty"`
}

// RestorePoint says that a restore ended a partition at End, and went on at LeaderEpoch. What earlier epochs wrote
// above End is not part of the log.
type RestorePoint struct {
	LeaderEpoch int32 `json:"leader_epoch"`
	End         int64 `json:"end"`
}

// CatalogStatus describes the catalog in the bucket.
type CatalogStatus struct {
	// Serial is the catalog serial of the latest attempt to write one, or 0 before the first.
	Serial int64
	// Key names the last catalog that was recorded, if any. The digests are nil if a later attempt may have replaced
	// it.
	Key                  string
	Digest, TopicsDigest []byte
	// Age is the time since the snapshot of that catalog was taken.
	Age time.Duration
	// LacksPartition says that a live partition is not in it, or is there with an earlier state of its import.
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

// PendingEnd is where a partition ended when a catalog's snapshot was taken, if the bucket lacked some of its records.
// Those may be the output of what groups have consumed. If they are lost, the catalog's offsets would make the groups
// skip that input.
type PendingEnd struct {
	Topic     TopicID `json:"topic"`
	Partition int32   `json:"partition"`
	End       int64   `json:"end"`
	// Committing are the producers whose transactions had committed, and had no marker here yet.
	Committing []int64 `json:"committing,omitempty"`
	// PartitionID is the partition's id in this database. It is not stored, since a restore assigns new ids.
	PartitionID int64 `json:"-"`
}
