package gateway

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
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

func guardProduce(g *gate, req *kmsg.ProduceRequest) kmsg.Response {
	if g.topicOperation = access.Write; req.TransactionID != nil {
		g.refusal = g.demand(access.Write, access.TransactionalID, *req.TransactionID)
	}
	return nil
}

// guardInitProducerID lets whoever may write some topic be idempotent (KIP-679).
func guardInitProducerID(g *gate, req *kmsg.InitProducerIDRequest) kmsg.Response {
	var denial *kerr.Error
	if req.TransactionalID != nil {
		denial = g.demand(access.Write, access.TransactionalID, *req.TransactionalID)
	} else if !g.policy.AllowsSome(g.who, access.Write, access.Topic) {
		denial = g.demandOnCluster(access.IdempotentWrite)
	}
	if denial == nil {
		return nil
	}
	return &kmsg.InitProducerIDResponse{Version: req.Version, ErrorCode: denial.Code, ProducerID: -1, ProducerEpoch: -1}
}

func guardAddPartitionsToTxn(g *gate, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	g.topicOperation, g.refusal = access.Write, g.demand(access.Write, access.TransactionalID, req.TransactionalID)
	for _, t := range req.Topics {
		if len(t.Partitions) > 0 {
			return nil
		}
	}
	if g.refusal != nil {
		return req.ResponseKind() // With no partition to refuse, the handler would begin a transaction.
	}
	return nil
}

func guardAddOffsetsToTxn(g *gate, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	return refusedWith(req, cmp.Or(g.demand(access.Write, access.TransactionalID, req.TransactionalID), g.demand(access.Read, access.Group, req.Group)))
}

func guardTxnOffsetCommit(g *gate, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	g.topicOperation = access.Read
	g.refusal = cmp.Or(g.demand(access.Write, access.TransactionalID, req.TransactionalID), g.demand(access.Read, access.Group, req.Group))
	return nil
}

func guardEndTxn(g *gate, req *kmsg.EndTxnRequest) kmsg.Response {
	return refusedWith(req, g.demand(access.Write, access.TransactionalID, req.TransactionalID))
}

func guardDescribeTransactions(g *gate, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	denied := withhold(&req.TransactionalIDs, func(id string) bool { return g.allows(access.Describe, access.TransactionalID, id) })
	return amendWith(g, func(resp *kmsg.DescribeTransactionsResponse) {
		for i := range resp.TransactionStates {
			withhold(&resp.TransactionStates[i].Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return g.sees(t.Topic) })
		}
		for _, id := range denied {
			resp.TransactionStates = append(resp.TransactionStates, transactionState{TransactionalID: id, ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code})
		}
	})
}

func guardListTransactions(g *gate, _ kmsg.Request) kmsg.Response {
	return amendWith(g, func(resp *kmsg.ListTransactionsResponse) {
		withhold(&resp.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
			return g.has(access.Describe, access.TransactionalID, t.TransactionalID)
		})
	})
}
