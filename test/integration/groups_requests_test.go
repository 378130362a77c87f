package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

const newest = 100

// subscription is a consumer's protocol metadata for the one topic.
var subscription = (&kmsg.ConsumerMemberMetadata{Topics: []string{groupTopic}}).AppendTo(nil)

// wire sends bare requests, each at its version or at the API's last.
type wire struct {
	*brokertest.Conn
	t       testing.TB
	version int16
	topicID [16]byte
}

func (w *groupFixture) wire(b *brokertest.Broker, version int16) *wire {
	topics, err := w.admin.ListTopics(w.t.Context(), groupTopic)
	ok(w.t, err)
	return &wire{Conn: b.Dial(), t: w.t, version: version, topicID: topics[groupTopic].ID}
}

func ask[Resp kmsg.Response](c *wire, req kmsg.Request) Resp {
	req.SetVersion(min(c.version, req.MaxVersion()))
	return brokertest.Do[Resp](c.Conn, req)
}

func (c *wire) want(what string, got int16, want *kerr.Error) {
	c.t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		c.t.Fatalf("%s at version %d: %v, want %v", what, c.version, kerr.ErrorForCode(got), want)
	}
}

func (c *wire) join(group, member string) *kmsg.JoinGroupResponse {
	return ask[*kmsg.JoinGroupResponse](c, &kmsg.JoinGroupRequest{
		Group: group, MemberID: member, SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}},
	})
}

// form makes a stable group at generation 1, and returns its member's id.
func (c *wire) form(group string) string {
	joined := c.join(group, "")
	if c.version >= 4 {
		c.want("first join", joined.ErrorCode, kerr.MemberIDRequired)
		joined = c.join(group, joined.MemberID)
	}
	c.want("join", joined.ErrorCode, nil)
	synced := ask[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group:        group,
		Generation:   joined.Generation,
		MemberID:     joined.LeaderID,
		ProtocolType: new("consumer"),
		Protocol:     joined.Protocol,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
			{MemberID: joined.Members[0].MemberID, MemberAssignment: []byte("share")},
		},
	})
	if synced.ErrorCode != 0 || string(synced.MemberAssignment) != "share" {
		c.t.Fatalf("sync: %+v", synced)
	}
	return joined.MemberID
}

func (c *wire) heartbeat(group, member string, generation int32) int16 {
	return ask[*kmsg.HeartbeatResponse](c,
		&kmsg.HeartbeatRequest{Group: group, MemberID: member, Generation: generation}).ErrorCode
}

func (c *wire) leave(group, member string) {
	left := ask[*kmsg.LeaveGroupResponse](
		c,
		&kmsg.LeaveGroupRequest{
			Group:    group,
			MemberID: member,
			Members:  []kmsg.LeaveGroupRequestMember{{MemberID: member}},
		},
	)
	c.want("leave", left.ErrorCode, nil)
}

func (c *wire) commit(group, member string, generation, partition int32, metadata string) int16 {
	return ask[*kmsg.OffsetCommitResponse](c, &kmsg.OffsetCommitRequest{
		Group: group, MemberID: member, Generation: generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: groupTopic, TopicID: c.topicID,
			Partitions: []kmsg.OffsetCommitRequestTopicPartition{
				{Partition: partition, Offset: 3, LeaderEpoch: 9, Metadata: &metadata},
			},
		}},
	}).Topics[0].Partitions[0].ErrorCode
}

// fetch returns offset, epoch and metadata of both partitions.
func (c *wire) fetch(group string) (got []string) {
	both := []int32{0, 1}
	resp := ask[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
		Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: groupTopic, Partitions: both}},
		Groups: []kmsg.OffsetFetchRequestGroup{{
			Group:       group,
			MemberEpoch: -1,
			Topics:      []kmsg.OffsetFetchRequestGroupTopic{{Topic: groupTopic, TopicID: c.topicID, Partitions: both}},
		}},
	})
	for i := range both {
		var p kmsg.OffsetFetchResponseTopicPartition
		if c.version < 8 {
			p = resp.Topics[0].Partitions[i]
		} else {
			p = kmsg.OffsetFetchResponseTopicPartition(resp.Groups[0].Topics[0].Partitions[i])
		}
		c.want("fetch", p.ErrorCode, nil)
		got = append(got, fmt.Sprint(p.Offset, p.LeaderEpoch, " "+*p.Metadata))
	}
	return got
}

func (c *wire) describe(group string) kmsg.DescribeGroupsResponseGroup {
	return ask[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Groups: []string{group}}).Groups[0]
}

func (c *wire) list(states, types []string) (ids []string) {
	req := &kmsg.ListGroupsRequest{StatesFilter: states, TypesFilter: types}
	for _, g := range ask[*kmsg.ListGroupsResponse](c, req).Groups {
		ids = append(ids, g.Group)
	}
	return ids
}

func (c *wire) deleteGroup(group string) int16 {
	return ask[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode
}

func (c *wire) deleteOffset(group string) int16 {
	resp := ask[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{
		Group: group,
		Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: groupTopic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
		},
	})
	if resp.ErrorCode != 0 {
		return resp.ErrorCode
	}
	return resp.Topics[0].Partitions[0].ErrorCode
}

func (c *wire) coordinator(keyType int8, key string) (node int32, code int16) {
	resp := ask[*kmsg.FindCoordinatorResponse](c,
		&kmsg.FindCoordinatorRequest{CoordinatorType: keyType, CoordinatorKey: key, CoordinatorKeys: []string{key}})
	if c.version < 4 {
		return resp.NodeID, resp.ErrorCode
	}
	return resp.Coordinators[0].NodeID, resp.Coordinators[0].ErrorCode
}

func TestAGroupsLifeAtEveryVersion(t *testing.T) {
	t.Parallel()
	w := start(t)
	for version := range int16(11) {
		c, group := w.wire(w.Broker, version), fmt.Sprint("any\x00\xffbytes", version)
		if node, code := c.coordinator(0, group); node != 1 || code != 0 {
			t.Fatalf("coordinator %d, code %d", node, code)
		}
		member := c.form(group)
		c.want("heartbeat", c.heartbeat(group, member, 1), nil)
		c.want("old heartbeat", c.heartbeat(group, member, 0), kerr.IllegalGeneration)
		if d := c.describe(group); d.State != "Stable" || d.Protocol != "range" ||
			d.Members[0].ClientHost != "/127.0.0.1" ||
			!slices.Equal(c.list(nil, nil), []string{group}) {
			t.Fatalf("version %d: %+v", version, d)
		}
		if version > 0 {
			c.want("old commit", c.commit(group, member, 0, 1, ""), kerr.IllegalGeneration)
			c.want("commit", c.commit(group, member, 1, 0, "\x00"), nil)
		}
		c.want("outsider's commit", c.commit(group, "", -1, 1, ""), kerr.UnknownMemberID)
		c.want("deleting a subscribed offset", c.deleteOffset(group), kerr.GroupSubscribedToTopic)
		c.want("deleting a live group", c.deleteGroup(group), kerr.NonEmptyGroup)
		c.leave(group, member)
		c.want("heartbeat after leaving", c.heartbeat(group, member, 1), kerr.UnknownMemberID)

		c.want("commit to an empty group", c.commit(group, "", -1, 0, "\xfe"), nil)
		want := []string{"3 9 \xfe", "-1 -1 "}
		if version < 6 {
			want[0] = "3 -1 \xfe"
		}
		if diff := cmp.Diff(want, c.fetch(group)); diff != "" {
			t.Fatalf("version %d: %s", version, diff)
		}
		c.want("deleting the group", c.deleteGroup(group), nil)
		c.want("deleting it again", c.deleteGroup(group), kerr.GroupIDNotFound)
		if d := c.describe(group); d.State != "Dead" || (d.ErrorCode != 0) != (version >= 6) ||
			c.fetch(group)[0] != "-1 -1 " {
			t.Fatalf("version %d: left %+v", version, d)
		}
	}
}

func TestRefusedCommitsStoreNothing(t *testing.T) {
	t.Parallel()
	w := start(t)
	c, old := w.wire(w.Broker, newest), w.wire(w.Broker, 8)
	c.want("no such partition", c.commit("g", "", -1, groupPartitions, ""), kerr.UnknownTopicOrPartition)
	c.want("long metadata", c.commit("g", "", -1, 0, strings.Repeat("x", 4097)), kerr.OffsetMetadataTooLarge)
	c.want("long group id", c.commit(strings.Repeat("g", 1025), "", -1, 0, ""), kerr.InvalidGroupID)
	c.want("no such group", c.commit("g", "m", 1, 0, ""), kerr.GroupIDNotFound)
	old.want("no such group", old.commit("g", "m", 1, 0, ""), kerr.IllegalGeneration)
	c.want("no group id", c.join("", "").ErrorCode, kerr.InvalidGroupID)
	c.want("deleting from no group", c.deleteOffset("g"), kerr.GroupIDNotFound)
	c.topicID[0]++
	c.want("no such topic", c.commit("g", "", -1, 0, ""), kerr.UnknownTopicID)
	if groups := c.list(nil, nil); groups != nil {
		t.Errorf("refusals made the groups %q", groups)
	}
}

func TestOffsetDeleteAndListFilters(t *testing.T) {
	t.Parallel()
	w := start(t)
	c := w.wire(w.Broker, newest)
	c.form("live")
	for p := range int32(groupPartitions) {
		c.want("commit", c.commit("standalone", "", -1, p, ""), nil)
	}
	c.want("delete", c.deleteOffset("standalone"), nil)
	if got := w.committed("standalone"); got != [groupPartitions]int64{-1, 3} {
		t.Errorf("offsets = %v", got)
	}
	got := [][]string{
		c.list([]string{" stable"}, nil),
		c.list([]string{"Empty"}, []string{"Classic"}),
		c.list(nil, []string{"consumer"}),
	}
	if diff := cmp.Diff([][]string{{"live"}, {"standalone"}, nil}, got); diff != "" {
		t.Error(diff)
	}
}

func TestConsumerProtocolVersion0(t *testing.T) {
	t.Parallel()
	w := start(t)
	c := w.wire(w.Broker, 0)
	joined := ask[*kmsg.ConsumerGroupHeartbeatResponse](c, &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "g", SubscribedTopicNames: []string{groupTopic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	c.want("join", joined.ErrorCode, nil)
	describe := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}
	d := ask[*kmsg.ConsumerGroupDescribeResponse](c, describe).Groups[0]
	if m := d.Members[0]; m.MemberID != *joined.MemberID || d.State != "Stable" ||
		len(m.Assignment.TopicPartitions[0].Partitions) != groupPartitions {
		t.Errorf("joined as %+v, described as %+v", joined, d)
	}
	c.version = 8
	c.want("old commit", c.commit("g", *joined.MemberID, joined.MemberEpoch, 0, ""), kerr.UnsupportedVersion)
	c.want("DescribeGroups", c.describe("g").ErrorCode, kerr.GroupIDNotFound)
	c.version = 9
	c.want("commit from the future", c.commit("g", *joined.MemberID, joined.MemberEpoch+1, 0, ""),
		kerr.StaleMemberEpoch)
}

func TestAnyBrokerReadsAnyGroup(t *testing.T) {
	t.Parallel()
	w := start(t)
	first, second := w.wire(w.Broker, newest), w.wire(w.Start(), newest)
	var group string
	brokertest.Eventually(t, "both brokers name the second as a coordinator", func() bool {
		for i := range 20 {
			group = fmt.Sprint("g", i)
			a, _ := first.coordinator(0, group)
			if b, _ := second.coordinator(0, group); a == 2 && b == 2 {
				return true
			}
		}
		return false
	})
	member := second.form(group)
	second.want("commit", second.commit(group, member, 1, 0, ""), nil)
	first.want("heartbeat elsewhere", first.heartbeat(group, member, 1), kerr.NotCoordinator)
	first.want("delete elsewhere", first.deleteGroup(group), kerr.NotCoordinator)
	read := func(c *wire) []any { return []any{c.fetch(group), fmt.Sprint(c.describe(group))} }
	if diff := cmp.Diff(read(second), read(first)); diff != "" {
		t.Error(diff)
	}
	if own, other := second.list(nil, nil), first.list(nil, nil); len(own) != 1 || own[0] != group || len(other) > 0 {
		t.Errorf("the coordinator lists %q, and the other broker %q", own, other)
	}

	used := map[int32]bool{}
	for i := range 40 {
		a, code := first.coordinator(1, fmt.Sprint("transaction", i))
		if b, _ := second.coordinator(1, fmt.Sprint("transaction", i)); a != b || code != 0 {
			t.Fatalf("the brokers name %d and %d, code %d", a, b, code)
		}
		used[a] = true
	}
	if len(used) != 2 {
		t.Errorf("transactions go to %v", used)
	}
}
