package gateway_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// replicaCounts returns the lengths of a topic's replica and in-sync lists. It checks that Metadata and
// DescribeTopicPartitions agree, as do all partitions, and that each list starts at the leader and names as many live
// brokers as it can.
func (a adminConn) replicaCounts(topic string) [2]int {
	a.t.Helper()
	all := brokertest.Do[*kmsg.MetadataResponse](a.conn, &kmsg.MetadataRequest{
		Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}},
	})
	paged := brokertest.Do[*kmsg.DescribeTopicPartitionsResponse](a.conn, &kmsg.DescribeTopicPartitionsRequest{
		ResponsePartitionLimit: 100, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: topic}},
	}).Topics[0].Partitions
	counts := [2]int{len(paged[0].Replicas), len(paged[0].ISR)}
	for i, p := range all.Topics[0].Partitions {
		must.Equal(a.t, "lengths in Metadata", counts, [2]int{len(p.Replicas), len(p.ISR)})
		must.Equal(a.t, "lengths in pages", counts, [2]int{len(paged[i].Replicas), len(paged[i].ISR)})
		named := slices.Compact(slices.Sorted(slices.Values(p.Replicas)))
		if p.Replicas[0] != p.Leader || p.ISR[0] != p.Leader || len(named) != min(len(p.Replicas), len(all.Brokers)) ||
			int(named[len(named)-1]) > len(all.Brokers) || len(p.OfflineReplicas) > 0 ||
			slices.ContainsFunc(p.ISR, func(id int32) bool { return !slices.Contains(named, id) }) {
			a.t.Errorf("%s-%d has leader %d, replicas %v and in sync %v", topic, i, p.Leader, p.Replicas, p.ISR)
		}
	}
	return counts
}

func (a adminConn) reassign(mayChangeFactor bool, partition int32, replicas ...int32) int16 {
	req := &kmsg.AlterPartitionAssignmentsRequest{Version: 1, AllowReplicationFactorChange: mayChangeFactor}
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      "orders",
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	return brokertest.Do[*kmsg.AlterPartitionAssignmentsResponse](a.conn, req).Topics[0].Partitions[0].ErrorCode
}

func TestTheReplicationFactorReadsBackAndLooksHealthy(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	for brokers := 1; brokers <= 3; brokers++ {
		a := dialAdmin(t, c.Start())
		for _, test := range []struct {
			factor    int16
			minInSync string
			want      [2]int
		}{
			{3, "2", [2]int{3, 3}},
			{2, "1", [2]int{2, 2}},
			{32, "1", [2]int{32, 32}},
			{-1, "1", [2]int{1, 1}},
			{-1, "2", [2]int{3, 3}},
			{1, "2", [2]int{1, 3}},
			{-1, "2147483647", [2]int{32, 32}},
		} {
			name := fmt.Sprintf("brokers%d-factor%d-min%s", brokers, test.factor, test.minInSync)
			created := a.create(7, kmsg.CreateTopicsRequestTopic{
				Topic: name, NumPartitions: 3, ReplicationFactor: test.factor,
				Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: &test.minInSync}},
			})[0]
			must.Equal(t, "factor in the answer for "+name, test.want[0], int(created.ReplicationFactor))
			a.want("grow", a.grow(name, 4), nil)
			must.Equal(t, "replicas and in-sync replicas of "+name, test.want, a.replicaCounts(name))
		}
		tooMany := kmsg.CreateTopicsRequestTopic{Topic: "wide", NumPartitions: 1, ReplicationFactor: 33}
		a.want("a factor above the limit", a.create(7, tooMany)[0].ErrorCode, kerr.InvalidReplicationFactor)
	}
}

func TestAReassignmentSetsTheReplicationFactor(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	a, other := dialAdmin(t, c.Start()), dialAdmin(t, c.Start())
	a.want("create", a.create(7, kmsg.CreateTopicsRequestTopic{
		Topic: "orders", NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: 0, Replicas: []int32{2, 1}}},
	})[0].ErrorCode, nil)
	must.Equal(t, "an assigned topic", [2]int{2, 2}, other.replicaCounts("orders"))

	for _, replicas := range [][]int32{{1, 2, 1}, {2}, {2, 1}} {
		a.want("reassign", a.reassign(true, 0, replicas...), nil)
		must.Equal(t, "after a reassignment", [2]int{len(replicas), len(replicas)}, other.replicaCounts("orders"))
	}
	a.want("keep the factor", a.reassign(false, 0, 1, 2), nil)
	a.want("a forbidden change", a.reassign(false, 0, 1), kerr.InvalidReplicationFactor)
	a.want("a needless repeat", a.reassign(true, 0, 1, 1), kerr.InvalidReplicaAssignment)
	a.want("an unknown broker", a.reassign(true, 0, 3), kerr.InvalidReplicaAssignment)
	a.want("too many", a.reassign(true, 0, slices.Repeat([]int32{1}, 33)...), kerr.InvalidReplicaAssignment)
	a.want("an unknown partition", a.reassign(true, 1, 1), kerr.UnknownTopicOrPartition)
	a.want("cancel", a.reassign(true, 0), kerr.NoReassignmentInProgress)
	must.Equal(t, "after refusals", [2]int{2, 2}, other.replicaCounts("orders"))

	clearThrottle := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1",
		Configs: []settingEdit{{Name: "leader.replication.throttled.rate", Op: kmsg.IncrementalAlterConfigOpDelete}},
	}}}
	cleared := brokertest.Do[*kmsg.IncrementalAlterConfigsResponse](a.conn, clearThrottle)
	a.want("clear a throttle", cleared.Resources[0].ErrorCode, nil)
}
