package gateway

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// Varve has no replicas: any broker can take over any partition, with all of its
// records. Tools learn a topic's replication factor and its health from the
// lengths of its replica lists, so the lists are made up to give both.

// maxReplicationFactor bounds the lists, which Metadata sends for each partition.
const maxReplicationFactor = 32

// healthyCount returns how many replicas must be in sync for tools to be content
// with a topic's min.insync.replicas. They warn of a partition at its minimum too,
// but Kafka's default of one replica and a minimum of 1 is left as it is.
func healthyCount(minInSync int) int {
	if minInSync <= 1 {
		return 1
	}
	return min(minInSync, maxReplicationFactor-1) + 1
}

// replicaLists makes the lists of one topic's partitions. Each starts at the
// leader, which makes it the preferred one, and goes on through the brokers in
// turn. With too few brokers it names some again: an id that no broker has would
// read as a replica that is offline.
type replicaLists struct {
	nodes            []node
	replicas, inSync int
	// ids repeats the nodes' ids, so that every list of replicas is a part of it.
	ids []int32
}

func newReplicaLists(topic *model.Topic, nodes []node) replicaLists {
	l := replicaLists{nodes: nodes, replicas: int(topic.ReplicationFactor), inSync: int(topic.ReplicationFactor)}
	if minInSync := topic.Config.MinInSyncReplicas; l.replicas < minInSync {
		// Such a topic takes writes like any other, so it must not read as under its minimum.
		l.inSync = healthyCount(minInSync)
	}
	if len(nodes) > 0 {
		l.ids = make([]int32, len(nodes)+l.replicas)
		for i := range l.ids {
			l.ids[i] = nodes[i%len(nodes)].id
		}
	}
	return l
}

// of returns a partition's leader and lists. Between leaders, the leader is -1
// and no replica is in sync, but the replication factor still reads back.
func (l replicaLists) of(p model.Partition) (leader int32, replicas, inSync []int32) {
	if len(l.nodes) == 0 {
		return -1, nil, nil
	}
	at := slices.IndexFunc(l.nodes, func(n node) bool { return n.session == p.Leader })
	if at < 0 {
		return -1, l.ids[:l.replicas], nil
	}
	replicas = l.ids[at:][:l.replicas]
	if l.inSync > l.replicas {
		return replicas[0], replicas, slices.Repeat(replicas, l.inSync/l.replicas+1)[:l.inSync]
	}
	return replicas[0], replicas, replicas
}

// checkReplicas holds a manual assignment to Kafka's rules, though placement
// does not follow it.
func checkReplicas(view *cluster.View, nodes []int32) error {
	if err := checkReplicaNodes(view, nodes); err != nil {
		return err
	}
	for i, node := range nodes {
		if slices.Contains(nodes[:i], node) {
			return refuse(kerr.InvalidReplicaAssignment, "a partition is assigned to broker %d twice", node)
		}
	}
	return nil
}

// checkReplicasOfExisting is checkReplicas for a topic that exists. Tools edit the
// lists that Metadata gave them, so one that outnumbers the brokers may repeat some.
func checkReplicasOfExisting(view *cluster.View, nodes []int32) error {
	if len(nodes) > len(view.Brokers) {
		return checkReplicaNodes(view, nodes)
	}
	return checkReplicas(view, nodes)
}

func checkReplicaNodes(view *cluster.View, nodes []int32) error {
	if len(nodes) == 0 || len(nodes) > maxReplicationFactor {
		return refuse(kerr.InvalidReplicaAssignment, "a partition must have 1 to %d replicas", maxReplicationFactor)
	}
	for _, node := range nodes {
		if !hasNode(view, node) {
			return refuse(kerr.InvalidReplicaAssignment, "there is no broker %d", node)
		}
	}
	return nil
}
