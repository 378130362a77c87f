// Package rights has a request of each API, and the rights that Apache Kafka asks for it. It is written independently
// of the gateway's authorization rules, so that tests can check those against it.
package rights

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
)

// Names are the resources that the requests name.
type Names struct {
	Topic, Group, TransactionalID string
	TopicID                       [16]byte
}

// Right is an operation on the one resource of a kind in Names.
type Right struct {
	Operation access.Operation
	Resource  access.Resource
}

// Case is a request that fits every version of its API, and needs each of some rights.
type Case struct {
	Request kmsg.Request
	Needs   []Right
}

func topic(op access.Operation) Right       { return Right{op, access.Topic} }
func group(op access.Operation) Right       { return Right{op, access.Group} }
func cluster(op access.Operation) Right     { return Right{op, access.Cluster} }
func transaction(op access.Operation) Right { return Right{op, access.TransactionalID} }

type table map[kmsg.Key]Case

func (t table) add(req kmsg.Request, needs ...Right) { t[kmsg.Key(req.Key())] = Case{req, needs} }

// Cases returns fresh requests. Only DeleteTopics does harm when it is allowed.
func Cases(n Names) map[kmsg.Key]Case {
	t := table{}
	t.addRecords(n)
	t.addTopics(n)
	t.addGroups(n)
	t.addTransactions(n)
	t.addCluster(n)
	return t
}

func (t table) addRecords(n Names) {
	t.add(&kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: n.Topic, TopicID: n.TopicID, Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)},
	}}, topic(access.Write))
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Topics = []kmsg.FetchRequestTopic{
		{
			Topic:      n.Topic,
			TopicID:    n.TopicID,
			Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()},
		},
	}
	t.add(fetch, topic(access.Read))
	t.add(&kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: n.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: -1}}},
	}}, topic(access.Describe))
	t.add(&kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: n.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}},
	}}, topic(access.Describe))
	t.add(&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: n.Topic, Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)},
	}}, topic(access.Delete))
	t.add(&kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: n.Topic, Partitions: []int32{0}}},
	}, topic(access.Read))
}

func (t table) addTopics(n Names) {
	const kind, timeout = kmsg.ConfigResourceTypeTopic, 30_000
	t.add(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &n.Topic}}}, topic(access.Describe))
	t.add(&kmsg.DescribeTopicPartitionsRequest{
		ResponsePartitionLimit: 10, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: n.Topic}},
	}, topic(access.Describe))
	t.add(&kmsg.CreateTopicsRequest{
		TimeoutMillis: timeout,
		Topics:        []kmsg.CreateTopicsRequestTopic{{Topic: n.Topic, NumPartitions: 1, ReplicationFactor: 1}},
	}, topic(access.Create))
	t.add(&kmsg.DeleteTopicsRequest{
		TimeoutMillis: timeout,
		TopicNames:    []string{n.Topic},
		Topics:        []kmsg.DeleteTopicsRequestTopic{{Topic: &n.Topic}},
	}, topic(access.Delete))
	t.add(&kmsg.CreatePartitionsRequest{
		TimeoutMillis: timeout, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: n.Topic, Count: 1}},
	}, topic(access.Alter))
	t.add(&kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: n.Topic}},
	}, topic(access.DescribeConfigs))
	t.add(&kmsg.AlterConfigsRequest{
		ValidateOnly: true, Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kind, ResourceName: n.Topic}},
	}, topic(access.AlterConfigs))
	t.add(&kmsg.IncrementalAlterConfigsRequest{
		ValidateOnly: true,
		Resources:    []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kind, ResourceName: n.Topic}},
	}, topic(access.AlterConfigs))
}

func (t table) addGroups(n Names) {
	const member = "stranger"
	t.add(&kmsg.FindCoordinatorRequest{
		CoordinatorKey: n.Group, CoordinatorKeys: []string{n.Group},
	}, group(access.Describe))
	t.add(&kmsg.JoinGroupRequest{Group: n.Group, ProtocolType: "consumer"}, group(access.Read))
	t.add(&kmsg.SyncGroupRequest{
		Group: n.Group, MemberID: member, ProtocolType: new("consumer"), Protocol: new("range"),
	}, group(access.Read))
	t.add(&kmsg.HeartbeatRequest{Group: n.Group, MemberID: member}, group(access.Read))
	t.add(&kmsg.LeaveGroupRequest{
		Group: n.Group, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}},
	}, group(access.Read))
	t.add(&kmsg.ConsumerGroupHeartbeatRequest{
		Group:                  n.Group,
		MemberID:               member,
		MemberEpoch:            7,
		RebalanceTimeoutMillis: -1,
		SubscribedTopicNames:   []string{n.Topic},
	}, group(access.Read), topic(access.Describe))
	t.add(&kmsg.ConsumerGroupDescribeRequest{Groups: []string{n.Group}}, group(access.Describe))
	t.add(&kmsg.DescribeGroupsRequest{Groups: []string{n.Group}}, group(access.Describe))
	t.add(&kmsg.DeleteGroupsRequest{Groups: []string{n.Group}}, group(access.Delete))
	t.add(&kmsg.OffsetCommitRequest{
		Group: n.Group, Generation: -1, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: n.Topic, TopicID: n.TopicID, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)},
		},
	}, group(access.Read), topic(access.Read))
	t.add(&kmsg.OffsetFetchRequest{
		Group: n.Group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: n.Topic, Partitions: []int32{0}}},
		Groups: []kmsg.OffsetFetchRequestGroup{{
			Group:       n.Group,
			MemberEpoch: -1,
			Topics: []kmsg.OffsetFetchRequestGroupTopic{
				{Topic: n.Topic, TopicID: n.TopicID, Partitions: []int32{0}},
			},
		}},
	}, group(access.Describe), topic(access.Describe))
	t.add(&kmsg.OffsetDeleteRequest{Group: n.Group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: n.Topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)},
	}}, group(access.Delete), topic(access.Read))
}

func (t table) addTransactions(n Names) {
	id, write := n.TransactionalID, transaction(access.Write)
	t.add(&kmsg.InitProducerIDRequest{
		TransactionalID: &id, TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1,
	}, write)
	t.add(&kmsg.AddPartitionsToTxnRequest{
		TransactionalID: id,
		ProducerID:      1 << 40,
		Topics:          []kmsg.AddPartitionsToTxnRequestTopic{{Topic: n.Topic, Partitions: []int32{0}}},
	}, write, topic(access.Write))
	t.add(&kmsg.AddOffsetsToTxnRequest{
		TransactionalID: id, ProducerID: 1 << 40, Group: n.Group,
	}, write, group(access.Read))
	t.add(&kmsg.TxnOffsetCommitRequest{
		TransactionalID: id, ProducerID: 1 << 40, Group: n.Group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: n.Topic, TopicID: n.TopicID, Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1)},
		},
	}, write, group(access.Read), topic(access.Read))
	t.add(&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: 1 << 40}, write)
	t.add(&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}, transaction(access.Describe))
}

func (t table) addCluster(n Names) {
	const anything = 1
	t.add(&kmsg.ListConfigResourcesRequest{}, cluster(access.DescribeConfigs))
	t.add(&kmsg.DescribeLogDirsRequest{}, cluster(access.Describe))
	t.add(kmsg.NewPtrAlterPartitionAssignmentsRequest(), cluster(access.Alter))
	t.add(&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000}, cluster(access.Describe))
	t.add(&kmsg.ElectLeadersRequest{TimeoutMillis: 30_000}, cluster(access.Alter))
	t.add(&kmsg.DescribeACLsRequest{
		ResourceType:        anything,
		ResourceName:        new("none"),
		ResourcePatternType: anything,
		Operation:           anything,
		PermissionType:      anything,
	}, cluster(access.Describe))
	t.add(&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType:        kmsg.ACLResourceTypeGroup,
		ResourceName:        n.Group,
		ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal:           "User:absent",
		Host:                "*",
		Operation:           kmsg.ACLOperationRead,
		PermissionType:      kmsg.ACLPermissionTypeDeny,
	}}}, cluster(access.Alter))
	t.add(&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType:        anything,
		ResourcePatternType: anything,
		Principal:           new("User:absent"),
		Operation:           anything,
		PermissionType:      anything,
	}}}, cluster(access.Alter))
	t.add(&kmsg.DescribeUserSCRAMCredentialsRequest{
		Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "absent"}},
	}, cluster(access.Describe))
	t.add(&kmsg.AlterUserSCRAMCredentialsRequest{
		Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "absent", Mechanism: 1}},
	}, cluster(access.Alter))
	t.add(&kmsg.DescribeClientQuotasRequest{}, cluster(access.DescribeConfigs))
	t.add(&kmsg.AlterClientQuotasRequest{ValidateOnly: true, Entries: []kmsg.AlterClientQuotasRequestEntry{
		{Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new("absent")}}},
	}}, cluster(access.AlterConfigs))
}

// Grant returns the ACL that gives a user the right on a name, which the cluster ignores.
func (r Right) Grant(user, name string) kmsg.CreateACLsRequestCreation {
	if r.Resource == access.Cluster {
		name = access.ClusterName
	}
	return kmsg.CreateACLsRequestCreation{
		ResourceType:        kmsg.ACLResourceType(r.Resource),
		ResourceName:        name,
		ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal:           "User:" + user,
		Host:                access.Wildcard,
		Operation:           kmsg.ACLOperation(r.Operation),
		PermissionType:      kmsg.ACLPermissionTypeAllow,
	}
}

// Password is that of every user whom CreateUsers makes.
const Password = "pässwörd, with =signs"

// CreateUsers returns the request that gives each user a SCRAM-SHA-256 credential.
func CreateUsers(users ...string) (*kmsg.AlterUserSCRAMCredentialsRequest, error) {
	salt := access.NewSalt()
	salted, err := access.SHA256.SaltPassword(Password, salt, access.MinIterations)
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, user := range users {
		req.Upsertions = append(req.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name:           user,
			Mechanism:      int8(access.SHA256),
			Iterations:     access.MinIterations,
			Salt:           salt,
			SaltedPassword: salted,
		})
	}
	return req, err
}

// Plain returns the two requests of a login.
func Plain(user, password string) (*kmsg.SASLHandshakeRequest, *kmsg.SASLAuthenticateRequest) {
	return &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"},
		&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + user + "\x00" + password)}
}
