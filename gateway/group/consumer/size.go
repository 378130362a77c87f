package consumer

import "github.com/varvelog/varve/gateway/group"

// partitionBytes is about what a partition takes in a target, a member's grants and the map of owners.
const partitionBytes = 96

// Bytes returns about how much memory the group's members take.
func (g *Group) Bytes() int64 {
	return int64(g.bytes + len(g.members)*group.MemberOverheadBytes + len(g.owners)*partitionBytes)
}

// Bytes returns at most about how much the heartbeat adds to its group, apart
// from partitions. That is 0 if it neither joins nor gives a subscription.
func (h Heartbeat) Bytes() int64 {
	if h.Epoch < JoinEpoch || h.TopicNames == nil && h.Pattern == nil {
		return 0
	}
	said := profile{Identity: h.Identity, client: h.Client, topicNames: h.TopicNames}
	if h.Pattern != nil {
		said.pattern = *h.Pattern
	}
	return int64(said.bytes() + group.MemberOverheadBytes)
}
