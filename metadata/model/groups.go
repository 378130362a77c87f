package model

import (
	"errors"
	"hash/crc32"
	"time"
)

// OffsetBytes returns how much the offsets count toward the cluster's limit.
func OffsetBytes(group string, offsets []GroupOffset) (n int64) {
	for _, o := range offsets {
		n += int64(OffsetOverheadBytes + len(group) + len(o.Metadata))
	}
	return n
}

// ErrUnknownGroup means that a group has neither stored state nor offsets.
var ErrUnknownGroup = errors.New("no such group")

// ShardOf returns the id of the shard that a group belongs to.
func ShardOf(group string) int64 {
	return int64(crc32.ChecksumIEEE([]byte(group)) % GroupShards)
}

// Group is a group's stored state. One that has only committed offsets has
// nothing but its ID. IDs and protocol types are any bytes.
type Group struct {
	ID           string
	Kind         string
	ProtocolType string
	State        string
	Snapshot     []byte
}

// SavedGroup is a group's new state, from the leader of its shard.
type SavedGroup struct {
	Group
	Shard Leadership
	Empty bool
}

// GroupWrite is what one statement stores. No group, and no partition of a
// group, may appear twice.
type GroupWrite struct {
	// Number must not fall from one write of a shard's leader to the next.
	Number  int64
	Groups  []SavedGroup
	Commits []OffsetCommit
}

// ShardWrite places a deletion among the writes of a shard's leader.
type ShardWrite struct {
	Shard  Leadership
	Number int64
}

// GroupOffset is a group's position in one partition.
type GroupOffset struct {
	Topic       TopicID
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	// Metadata is any bytes.
	Metadata string
}

// OffsetCommit is a new position, from the leader of its group's shard.
type OffsetCommit struct {
	GroupOffset
	Group string
	Shard Leadership
	// Retention, unless zero, replaces the cluster's.
	Retention time.Duration
}

// FetchedOffset is a stored position, with its topic's name.
type FetchedOffset struct {
	GroupOffset
	TopicName string
}

// OffsetQuery asks for a group's offsets in the topics named, or in all live
// topics if Topics is nil.
type OffsetQuery struct {
	Group  string
	Topics []string
}

// OffsetOverheadBytes is about what an offset takes, in a row or in the catalog,
// besides its group's id and its metadata.
const OffsetOverheadBytes = 128
