package gateway

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
)

// guards is the dispatch table's column of authorisation: the rights that Apache
// Kafka asks for each API. An API that is not here serves super users only.
func guards() map[kmsg.Key]guard {
	return map[kmsg.Key]guard{
		kmsg.Metadata:             guardOf(guardMetadata),
		kmsg.Produce:              guardOf(guardProduce),
		kmsg.Fetch:                onTopics(access.Read),
		kmsg.ListOffsets:          onTopics(access.Describe),
		kmsg.OffsetForLeaderEpoch: onTopics(access.Describe),
		kmsg.InitProducerID:       guardOf(guardInitProducerID),

		kmsg.CreateTopics:               guardOf(guardCreateTopics),
		kmsg.DeleteTopics:               onTopics(access.Delete),
		kmsg.DeleteRecords:              onTopics(access.Delete),
		kmsg.CreatePartitions:           guardOf(guardCreatePartitions),
		kmsg.DescribeConfigs:            guardOf(guardDescribeConfigs),
		kmsg.AlterConfigs:               guardOf(guardAlterConfigs),
		kmsg.IncrementalAlterConfigs:    guardOf(guardIncrementalAlterConfigs),
		kmsg.ListConfigResources:        guardListConfigResources,
		kmsg.DescribeCluster:            guardDescribeCluster,
		kmsg.DescribeTopicPartitions:    guardOf(guardDescribeTopicPartitions),
		kmsg.DescribeLogDirs:            guardDescribeLogDirs,
		kmsg.AlterPartitionAssignments:  guardOf(guardAlterPartitionReassignments),
		kmsg.ListPartitionReassignments: onCluster(access.Describe),
		kmsg.ElectLeaders:               guardOf(guardElectLeaders),

		kmsg.FindCoordinator:        guardOf(guardFindCoordinator),
		kmsg.JoinGroup:              asMember(func(req *kmsg.JoinGroupRequest) string { return req.Group }),
		kmsg.SyncGroup:              asMember(func(req *kmsg.SyncGroupRequest) string { return req.Group }),
		kmsg.Heartbeat:              asMember(func(req *kmsg.HeartbeatRequest) string { return req.Group }),
		kmsg.LeaveGroup:             asMember(func(req *kmsg.LeaveGroupRequest) string { return req.Group }),
		kmsg.ConsumerGroupHeartbeat: guardOf(guardConsumerGroupHeartbeat),
		kmsg.ConsumerGroupDescribe:  guardOf(guardConsumerGroupDescribe),
		kmsg.OffsetCommit:           guardOf(guardOffsetCommit),
		kmsg.OffsetFetch:            guardOf(guardOffsetFetch),
		kmsg.OffsetDelete:           guardOf(guardOffsetDelete),
		kmsg.ListGroups:             guardListGroups,
		kmsg.DescribeGroups:         guardOf(guardDescribeGroups),
		kmsg.DeleteGroups:           guardOf(guardDeleteGroups),

		kmsg.AddPartitionsToTxn:   guardOf(guardAddPartitionsToTxn),
		kmsg.AddOffsetsToTxn:      guardOf(guardAddOffsetsToTxn),
		kmsg.TxnOffsetCommit:      guardOf(guardTxnOffsetCommit),
		kmsg.EndTxn:               guardOf(guardEndTxn),
		kmsg.DescribeProducers:    onTopics(access.Read),
		kmsg.DescribeTransactions: guardOf(guardDescribeTransactions),
		kmsg.ListTransactions:     guardListTransactions,

		kmsg.DescribeACLs:                 onCluster(access.Describe),
		kmsg.CreateACLs:                   guardOf(guardCreateACLs),
		kmsg.DeleteACLs:                   guardOf(guardDeleteACLs),
		kmsg.DescribeUserSCRAMCredentials: guardOf(guardDescribeSCRAMCredentials),
		kmsg.AlterUserSCRAMCredentials:    guardOf(guardAlterSCRAMCredentials),
		kmsg.DescribeClientQuotas:         onCluster(access.DescribeConfigs),
		kmsg.AlterClientQuotas:            guardOf(guardAlterClientQuotas),
	}
}

// onTopics demands op of each topic, as the handler looks it up.
func onTopics(op access.Operation) guard {
	return func(g *gate, _ kmsg.Request) kmsg.Response {
		g.topicOperation = op
		return nil
	}
}

// onCluster demands op of the cluster.
func onCluster(op access.Operation) guard {
	return func(g *gate, req kmsg.Request) kmsg.Response { return refusedWith(req, g.demandOnCluster(op)) }
}

// asMember demands Read of the group that a request names.
func asMember[Req kmsg.Request](groupOf func(Req) string) guard {
	return guardOf(func(g *gate, req Req) kmsg.Response {
		return refusedWith(req, g.demand(access.Read, access.Group, groupOf(req)))
	})
}
