package brokers

import (
	"slices"
	"strings"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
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

// ReplicaLists makes the replica lists of partitions. Each list starts at the leader, which makes that the preferred
// leader. It continues with the leader's stand-in in each other zone, and then through the other brokers in turn. With
// too few brokers it repeats some, because an id that no broker has would look like a replica that is offline.
type ReplicaLists struct {
	nodes []Node
	// longest has the longest list that starts at each node, and every other list is the start of one of those.
	longest [][]int32
	// least is how long a list that starts at each node must be.
	least []int
}

// NewReplicaLists returns lists made of those nodes. With everyZone, a list is longer than the topic's replication
// factor if it would otherwise leave out a stand-in.
func NewReplicaLists(nodes []Node, everyZone bool) ReplicaLists {
	var zones []map[int32]*model.Broker
	for i, n := range nodes {
		inSameZone := func(earlier Node) bool { return model.SameZone(earlier.broker.Zone, n.broker.Zone) }
		if n.broker.Zone != "" && !slices.ContainsFunc(nodes[:i], inSameZone) {
			zones = append(zones, standIns(nodes, n.broker.Zone))
		}
	}
	l := ReplicaLists{nodes: nodes, longest: make([][]int32, len(nodes)), least: make([]int, len(nodes))}
	for at, leader := range nodes {
		ids := append(make([]int32, 0, MaxReplicationFactor), leader.ID)
		for _, inZone := range zones {
			if standIn := inZone[leader.ID]; standIn != nil && len(ids) < MaxReplicationFactor {
				ids = append(ids, standIn.NodeID)
			}
		}
		if everyZone {
			l.least[at] = len(ids)
		}
		for i := 1; len(ids) < MaxReplicationFactor; i++ {
			if id := nodes[(at+i)%len(nodes)].ID; i >= len(nodes) || !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		l.longest[at] = ids
	}
	return l
}

// NeedsEveryZone reports whether the replica lists in Metadata must name every stand-in, for this client to follow its
// leaders' advice to read from them. Other clients get lists of the topic's own length, since tools compare that with
// the replication factor that they asked for. Java's admin client is known by the client ids that it has by default,
// and in Streams and Connect.
func (d *Directory) NeedsEveryZone(view *cluster.View, c *api.Call) bool {
	isAdmin := strings.HasPrefix(c.ClientID, "adminclient-") || strings.HasSuffix(c.ClientID, "-admin")
	// Behind one address, no leader gives such advice.
	hasOwnAddress := func(b model.Broker) bool { return b.Zone != "" && !d.sharesAddress(view, c.Client, &b) }
	return (c.Habits.ChecksReplicas && !isAdmin || c.Claims().Rack != "") &&
		slices.ContainsFunc(view.Brokers, hasOwnAddress)
}

// Of returns a partition's leader and lists. If it has no leader, the leader is -1 and no replica is in sync, but the
// list of replicas keeps its length.
func (l ReplicaLists) Of(topic *model.Topic, p model.Partition) (leader int32, replicas, inSync []int32) {
	if len(l.nodes) == 0 {
		return -1, nil, nil
	}
	at := slices.IndexFunc(l.nodes, func(n Node) bool { return n.Session == p.Leader })
	if at < 0 {
		return -1, l.longest[0][:topic.ReplicationFactor], nil
	}
	replicas = l.longest[at][:max(int(topic.ReplicationFactor), l.least[at])]
	if minInSync := topic.Config.MinInSyncReplicas; len(replicas) < minInSync {
		// Such a topic takes writes like any other, so it must not seem to be below its minimum.
		healthy := HealthyReplicaCount(minInSync)
		return replicas[0], replicas, slices.Repeat(replicas, healthy/len(replicas)+1)[:healthy]
	}
	return replicas[0], replicas, replicas
}
