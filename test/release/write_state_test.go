package release

import (
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

func (w *writer) addAccess() {
	t := w.t
	w.Users = []user{
		{"alice", "alice's password", "SCRAM-SHA-256", 4096},
		{"bob", "pässword, =2C", "SCRAM-SHA-512", 8192},
	}
	mechanisms := map[string]kadm.ScramMechanism{"SCRAM-SHA-256": kadm.ScramSha256, "SCRAM-SHA-512": kadm.ScramSha512}
	for _, u := range w.Users {
		upsert := kadm.UpsertSCRAM{
			User:       u.Name,
			Password:   u.Password,
			Mechanism:  mechanisms[u.Mechanism],
			Iterations: u.Iterations,
		}
		ok(t, must(w.admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{upsert}))(t).Error())
	}

	w.ACLs = []acl{
		{"User:alice", "*", "ALLOW", "READ", "TOPIC", "LITERAL", "events"},
		{"User:alice", "*", "ALLOW", "READ", "GROUP", "PREFIXED", "bill"},
		{"User:bob", "*", "ALLOW", "ALL", "TOPIC", "LITERAL", "*"},
		{"User:bob", "*", "DENY", "ALL", "TOPIC", "PREFIXED", "ev"},
		{"User:bob", "192.0.2.7", "ALLOW", "WRITE", "TRANSACTIONAL_ID", "LITERAL", "teller"},
		{"User:*", "*", "ALLOW", "DESCRIBE", "CLUSTER", "LITERAL", "kafka-cluster"},
	}
	for _, a := range w.ACLs {
		accepted(
			t,
			brokertest.Do[*kmsg.CreateACLsResponse](w.conn,
				&kmsg.CreateACLsRequest{Version: 1, Creations: []kmsg.CreateACLsRequestCreation{{
					Principal: a.Principal, Host: a.Host, ResourceName: a.Name,
					PermissionType:      must(kmsg.ParseACLPermissionType(a.Permission))(t),
					Operation:           must(kmsg.ParseACLOperation(a.Operation))(t),
					ResourceType:        must(kmsg.ParseACLResourceType(a.Resource))(t),
					ResourcePatternType: must(kmsg.ParseACLResourcePatternType(a.Pattern))(t),
				}}}).Results[0].ErrorCode,
		)
	}

	w.Quotas = map[string]float64{}
	for i, entity := range []kadm.ClientQuotaEntity{
		{{Type: "user", Name: new("alice")}},
		{{Type: "client-id"}},
		{{Type: "user"}, {Type: "client-id", Name: new("importer")}},
	} {
		op := kadm.AlterClientQuotaOp{
			Key:   []string{"producer_byte_rate", "consumer_byte_rate"}[i%2],
			Value: float64((i + 1) << 24),
		}
		ok(
			t,
			must(w.admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{
				{Entity: entity, Ops: []kadm.AlterClientQuotaOp{op}},
			}))(t)[0].Err,
		)
		w.Quotas[quotaName(entity, op.Key)] = op.Value
	}
}

// addGroups leaves a stable group of each protocol, and one that has only offsets.
func (w *writer) addGroups() {
	const longestSession = 30 * 60 * 1000
	t := w.t
	joined := brokertest.Do[*kmsg.JoinGroupResponse](w.conn, &kmsg.JoinGroupRequest{
		Version:                3,
		Group:                  "billing",
		SessionTimeoutMillis:   longestSession,
		RebalanceTimeoutMillis: 60_000,
		ProtocolType:           "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{
			{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"events"}}).AppendTo(nil)},
		},
	})
	accepted(t, joined.ErrorCode)
	assignment := (&kmsg.ConsumerMemberAssignment{
		Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "events", Partitions: []int32{0, 1}}},
	}).AppendTo(nil)
	accepted(t, brokertest.Do[*kmsg.SyncGroupResponse](w.conn, &kmsg.SyncGroupRequest{
		Version: 2, Group: "billing", Generation: joined.Generation, MemberID: joined.MemberID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
			{MemberID: joined.MemberID, MemberAssignment: assignment},
		},
	}).ErrorCode)

	beat := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "shipping", MemberID: "shipper-1", RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{"events"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	brokertest.Eventually(t, "the member has acknowledged its partitions", func() bool {
		answer := brokertest.Do[*kmsg.ConsumerGroupHeartbeatResponse](w.conn, beat)
		accepted(t, answer.ErrorCode)
		acknowledged := len(beat.Topics) > 0
		if beat.MemberEpoch = answer.MemberEpoch; answer.Assignment != nil && !acknowledged {
			for _, topic := range answer.Assignment.Topics {
				beat.Topics = append(beat.Topics,
					kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
			}
		}
		return acknowledged
	})

	w.Groups = []storedGroup{
		{
			"billing",
			"classic",
			joined.MemberID,
			joined.Generation,
			assignment,
			[]committed{{"events", 0, 4, "half way"}, {"events", 1, 13, ""}},
		},
		{
			"shipping",
			"consumer",
			beat.MemberID,
			beat.MemberEpoch,
			nil,
			[]committed{{"events", 0, 20, ""}, {"events", 1, 5, "é"}},
		},
		{Name: "audit", Epoch: -1, Offsets: []committed{{"ledger", 0, 3, ""}, {"prices", 0, 7, "by hand"}}},
	}
	for _, g := range w.Groups {
		for _, o := range g.Offsets {
			accepted(t, brokertest.Do[*kmsg.OffsetCommitResponse](w.conn, &kmsg.OffsetCommitRequest{
				Version: 9, Group: g.Name, MemberID: g.Member, Generation: g.Epoch,
				Topics: []kmsg.OffsetCommitRequestTopic{{
					Topic: o.Topic,
					Partitions: []kmsg.OffsetCommitRequestTopicPartition{
						{Partition: o.Partition, Offset: o.Offset, LeaderEpoch: -1, Metadata: &o.Metadata},
					},
				}},
			}).Topics[0].Partitions[0].ErrorCode)
		}
	}
}
