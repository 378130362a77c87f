package brokers

import (
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// Varve has no replicas: any broker can take over any partition, with all of its records. But tools learn a topic's
// replication factor and its health from the lengths of its replica lists, so the lists are made up to give both.

// MaxReplicationFactor bounds the replica lists, which Metadata sends for each partition.
const MaxReplicationFactor = 32

// HealthyReplicaCount returns how many replicas must be in sync for tools not to warn about a topic with that
// min.insync.replicas. They also warn about a partition that is exactly at its minimum, except for Kafka's default of
// one replica and a minimum of 1.
func HealthyReplicaCount(minInSync int) int {
	if minInSync <= 1 {
		return 1
	}
	return min(minInSync, MaxReplicationFactor-1) + 1
}

// ReplicaLists makes the replica lists of one topic's partitions. Each list starts at the leader, which makes that the
// preferred replica, and continues through the brokers in turn. With too few brokers it repeats some, because an id
// that no broker has would look like a replica that is offline.
type ReplicaLists struct {
	nodes            []Node
	replicas, inSync int
	// ids repeats the nodes' ids, so that every replica list is a slice of it.
	ids []int32
}

// NewReplicaLists returns the lists of a topic, made of those nodes.
func NewReplicaLists(topic *model.Topic, nodes []Node) ReplicaLists {
	l := ReplicaLists{nodes: nodes, replicas: int(topic.ReplicationFactor), inSync: int(topic.ReplicationFactor)}
	if minInSync := topic.Config.MinInSyncReplicas; l.replicas < minInSync {
		// Such a topic takes writes like any other, so it must not seem to be below its minimum.
		l.inSync = HealthyReplicaCount(minInSync)
	}
	if len(nodes) > 0 {
		l.ids = make([]int32, len(nodes)+l.replicas)
		for i := range l.ids {
			l.ids[i] = nodes[i%len(nodes)].ID
		}
	}
	return l
}

// Of returns a partition's leader and lists. If it has no leader, the leader is -1 and no replica is in sync, but the
// list of replicas keeps its length.
func (l ReplicaLists) Of(p model.Partition) (leader int32, replicas, inSync []int32) {
	if len(l.nodes) == 0 {
		return -1, nil, nil
	}
	at := slices.IndexFunc(l.nodes, func(n Node) bool { return n.Session == p.Leader })
	if at < 0 {
		return -1, l.ids[:l.replicas], nil
	}
	replicas = l.ids[at:][:l.replicas]
	if l.inSync > l.replicas {
		return replicas[0], replicas, slices.Repeat(replicas, l.inSync/l.replicas+1)[:l.inSync]
	}
	return replicas[0], replicas, replicas
}
