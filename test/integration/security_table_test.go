package integration

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/metadata/access"
)

// These tests go through every API that ApiVersions offers, which is every API that the broker serves.

var (
	beforeLogin = []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}
	// unrefused lists the APIs that refuse nobody. They answer with whatever the principal may see.
	unrefused = []kmsg.Key{kmsg.DescribeCluster, kmsg.ListGroups, kmsg.ListTransactions}
)

func authorizedAPIs(b *brokertest.Broker) []kmsg.ApiVersionsResponseApiKey {
	offered := brokertest.Do[*kmsg.ApiVersionsResponse](b.Dial(), kmsg.NewPtrApiVersionsRequest()).ApiKeys
	return slices.DeleteFunc(offered,
		func(a kmsg.ApiVersionsResponseApiKey) bool { return slices.Contains(beforeLogin, kmsg.Key(a.ApiKey)) })
}

func TestEveryAPIIsRefusedBeforeLogin(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL, new(brokertest.Log).Collect)
	for _, api := range authorizedAPIs(b) {
		midway := b.Dial()
		succeed(t, midway, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		if req := kmsg.RequestForKey(api.ApiKey); !closedAfter(b.Dial(), req) || !closedAfter(midway, req) {
			t.Errorf("%s was answered", kmsg.NameForKey(api.ApiKey))
		}
	}
}

// recordsSince has the first version that is served at all, for the APIs that do not begin at 0.
var recordsSince = map[kmsg.Key]int16{kmsg.Produce: 3, kmsg.Fetch: 4}

// codeSince has the first version that has an error code for the whole request. Older versions answer a refusal with an
// empty list.
var codeSince = map[kmsg.Key]int16{kmsg.DescribeLogDirs: 3, kmsg.ElectLeaders: 1}

func TestEveryAPINeedsEachOfItsRightsAndNoOther(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL, new(brokertest.Log).Collect)
	admin := b.Dial().Login(brokertest.Admin)
	for _, api := range authorizedAPIs(b) {
		key := kmsg.Key(api.ApiKey)
		if slices.Contains(unrefused, key) {
			continue
		}
		name := key.Name()
		names := rights.Names{
			Topic:           name,
			Group:           name,
			TransactionalID: name,
			TopicID:         mustCreateTopic(t, admin, name, 1),
		}
		commit := rights.Cases(names)[kmsg.OffsetCommit].Request // It makes the group.
		commit.SetVersion(8)
		succeed(t, admin, commit)
		c, ok := rights.Cases(names)[key]
		if !ok {
			t.Errorf("%s needs a case in package rights, and an ACL check", name)
			continue
		}
		// User i lacks right i, and the last lacks none.
		var users []string
		var acls []acl
		for lacking := range len(c.Needs) + 1 {
			users = append(users, fmt.Sprint(name, lacking))
			for i, right := range c.Needs {
				if i != lacking {
					acls = append(acls, right.Grant(users[lacking], name))
				}
			}
		}
		createUsers(t, admin, users...)
		grant(t, admin, acls...)
		for lacking, user := range users {
			conn := b.Dial().Login(user)
			for version := recordsSince[key]; version <= api.MaxVersion; version++ {
				c.Request.SetVersion(version)
				want := lacking < len(c.Needs) && version >= codeSince[key]
				if resp := do(conn, c.Request); denied(resp) != want {
					t.Errorf("%s v%d, without right %d of %v: errors %v", name, version, lacking, c.Needs,
						codesIn(resp))
				}
			}
		}
	}
}

// hide makes a topic that a group has offsets in and consumes, and that a transaction holds.
func hide(t *testing.T, admin *brokertest.Conn, topic string) rights.Names {
	names := rights.Names{
		Topic:           topic,
		Group:           "a-group",
		TransactionalID: "a-transaction",
		TopicID:         mustCreateTopic(t, admin, topic, 1),
	}
	cases := rights.Cases(names)
	cases[kmsg.OffsetCommit].Request.SetVersion(8)
	succeed(t, admin, cases[kmsg.OffsetCommit].Request)
	producer := succeed(t, admin, cases[kmsg.InitProducerID].Request).(*kmsg.InitProducerIDResponse)
	enrol := cases[kmsg.AddPartitionsToTxn].Request.(*kmsg.AddPartitionsToTxnRequest)
	enrol.ProducerID, enrol.ProducerEpoch = producer.ProducerID, producer.ProducerEpoch
	succeed(t, admin, enrol)
	succeed(t, admin, joinByPattern(names.Group, "first"))
	return names
}

func joinByPattern(group, member string) kmsg.Request {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: member, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicRegex: new(".*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func TestNoAPIRevealsAHiddenTopic(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL, new(brokertest.Log).Collect)
	admin := b.Dial().Login(brokertest.Admin)
	hidden := hide(t, admin, "hidden.topic")
	createUsers(t, admin, "operator")
	for _, resource := range []access.Resource{access.Cluster, access.Group, access.TransactionalID} {
		grant(t, admin, rights.Right{Operation: access.All, Resource: resource}.Grant("operator", access.Wildcard))
	}
	operator := b.Dial().Login("operator")
	reveals := func(conn *brokertest.Conn, req kmsg.Request) bool {
		answer := do(conn, req).AppendTo(nil)
		return bytes.Contains(answer, []byte(hidden.Topic)) ||
			bytes.Contains(answer, hidden.TopicID[:]) && !bytes.Contains(req.AppendTo(nil), hidden.TopicID[:])
	}

	// Each of these shows the topic to one who may see it.
	for i, req := range []kmsg.Request{
		&kmsg.MetadataRequest{Version: 12},
		&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: hidden.TopicID}}},
		&kmsg.OffsetFetchRequest{Version: 7, Group: hidden.Group},
		&kmsg.OffsetFetchRequest{
			Version: 10, Groups: []kmsg.OffsetFetchRequestGroup{{Group: hidden.Group, MemberEpoch: -1}},
		},
		&kmsg.ConsumerGroupDescribeRequest{Groups: []string{hidden.Group}},
		&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{hidden.TransactionalID}},
		&kmsg.CreateTopicsRequest{
			Version: 7,
			Topics:  []kmsg.CreateTopicsRequestTopic{{Topic: "hidden_topic", NumPartitions: 1, ReplicationFactor: 1}},
		},
	} {
		if !reveals(admin, req) || reveals(operator, req) {
			t.Errorf("request %d, %s, shows the topic to the wrong principal", i, kmsg.NameForKey(req.Key()))
		}
	}
	if reveals(operator, joinByPattern("own", "member")) ||
		reveals(operator,
			&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: hidden.TopicID}}}) {
		t.Error("a subscription by pattern, or a deletion by id, reveals the topic")
	}

	// To many APIs an empty request means "all". A request by name must get the same answer for a hidden topic as for
	// one that does not exist.
	missing := hidden
	missing.Topic = "absent.topic"
	for _, api := range authorizedAPIs(b) {
		key := kmsg.Key(api.ApiKey)
		for version := range api.MaxVersion + 1 {
			empty := key.Request()
			if empty.SetVersion(version); key != kmsg.Produce && reveals(operator, empty) {
				t.Errorf("an empty %s v%d reveals the topic", key.Name(), version)
			}
			present, absent := rights.Cases(hidden)[key], rights.Cases(missing)[key]
			// Whoever may create a topic learns that its name is taken.
			if key == kmsg.CreateTopics ||
				!slices.ContainsFunc(present.Needs, func(r rights.Right) bool { return r.Resource == access.Topic }) {
				continue
			}
			present.Request.SetVersion(version)
			absent.Request.SetVersion(version)
			one, other := do(operator, present.Request).AppendTo(nil), do(operator, absent.Request).AppendTo(nil)
			if !bytes.Equal(bytes.ReplaceAll(one, []byte(hidden.Topic), []byte(missing.Topic)), other) {
				t.Errorf("%s v%d tells a hidden topic from none", key.Name(), version)
			}
		}
	}
}

func TestListsShowOnlyWhatMayBeDescribed(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL)
	admin := b.Dial().Login(brokertest.Admin)
	names := hide(t, admin, "orders")
	createUsers(t, admin, "ada")
	ada := b.Dial().Login("ada")
	count := func() int {
		return len(succeed(t, ada, &kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups) +
			len(
				succeed(t, ada, kmsg.NewPtrListTransactionsRequest()).(*kmsg.ListTransactionsResponse).
					TransactionStates,
			) +
			len(succeed(t, ada, &kmsg.MetadataRequest{}).(*kmsg.MetadataResponse).Topics)
	}
	for want, a := range []acl{
		rights.Right{Operation: access.Read, Resource: access.Group}.Grant("ada", names.Group),
		rights.Right{Operation: access.Write, Resource: access.TransactionalID}.Grant("ada", names.TransactionalID),
		rights.Right{Operation: access.Read, Resource: access.Topic}.Grant("ada", names.Topic),
	} {
		before := count()
		if grant(t, admin, a); before != want || count() != want+1 {
			t.Errorf("a right on a %s took the lists from %d entries to %d", a.ResourceType, before, count())
		}
	}

	const readAndDescribe = 1<<access.Read | 1<<access.Describe
	askTopics := &kmsg.MetadataRequest{
		Version: 10, IncludeTopicAuthorizedOperations: true, IncludeClusterAuthorizedOperations: true,
	}
	topics := succeed(t, ada, askTopics).(*kmsg.MetadataResponse)
	askGroups := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{names.Group}, IncludeAuthorizedOperations: true}
	groups := succeed(t, ada, askGroups).(*kmsg.ConsumerGroupDescribeResponse)
	got := []int32{
		topics.AuthorizedOperations,
		topics.Topics[0].AuthorizedOperations,
		groups.Groups[0].AuthorizedOperations,
	}
	if want := []int32{0, readAndDescribe, readAndDescribe}; !slices.Equal(got, want) {
		t.Errorf("the authorised operations of the cluster, the topic and the group are %b, want %b", got, want)
	}
}
