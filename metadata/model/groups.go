package model

import (
	"errors"
	"hash/crc32"
	"time"
)

// GroupShards is how many shards the consumer groups are hashed to. The leader of a shard coordinates its groups.
const GroupShards = 64

// ShardOf returns the id of the shard that a group belongs to.
func ShardOf(group string) int64 {
	return int64(crc32.ChecksumIEEE([]byte(group)) % GroupShards)
}

// ErrUnknownGroup means that a group has neither stored state nor offsets.
var ErrUnknownGroup = errors.New("no such group")

// Group is a group's stored state. A group that has only committed offsets has nothing but its ID. ID and ProtocolType
// may be any bytes.
type Group struct {
	ID           string
	Kind         string
	ProtocolType string
	State        string
	Snapshot     []byte
}

// GroupOffset is a group's position in one partition.
type GroupOffset struct {
	Topic       TopicID
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	// Metadata may be any bytes.
	Metadata string
}

// OffsetOverheadBytes is about what an offset takes, in a row or in the catalog, besides its group's id and its
// metadata.
const OffsetOverheadBytes = 128

// OffsetBytes returns how much the offsets count toward the cluster's limit.
func OffsetBytes(group string, offsets []GroupOffset) (n int64) {
	for _, o := range offsets {
		n += int64(OffsetOverheadBytes + len(group) + len(o.Metadata))
	}
	return n
}

// OffsetQuery asks for a group's offsets in the topics named, or in all live topics if Topics is nil.
type OffsetQuery struct {
	Group  string
	Topics []string
}

// FetchedOffset is a stored position, with its topic's name.
type FetchedOffset struct {
	GroupOffset
	TopicName string
}

// GroupWrite is the group states and offsets that a coordinator stores in one statement. No group, and no partition of
// a group, may appear twice.
type GroupWrite struct {
	// Number orders the coordinator's writes, so that one which is delayed cannot undo a later one. It must never fall.
	Number  int64
	Groups  []SavedGroup
	Commits []OffsetCommit
}

// SavedGroup is a group's new state, from the leader of its shard.
type SavedGroup struct {
	Group
	Shard Leadership
	Empty bool
}

// OffsetCommit is a new position, from the leader of its group's shard.
type OffsetCommit struct {
	GroupOffset
	Group string
	Shard Leadership
	// Retention, unless zero, replaces the cluster's.
	Retention time.Duration
}

// ShardWrite says which leader of a shard makes a deletion. Number comes from the same series as GroupWrite.Number.
type ShardWrite struct {
	Shard  Leadership
	Number int64
}
