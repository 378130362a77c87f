package integration

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/metadata/access"
)

func onTopic(op access.Operation, user, topic string) acl {
	return rights.Right{Operation: op, Resource: access.Topic}.Grant(user, topic)
}

func TestForwardedRequestsKeepTheirPrincipalAndHost(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	cluster := brokertest.NewCluster(t, brokertest.Secured("SASL_SSL", ca.Issue(t, "broker")),
		func(c *broker.Config) { c.Advertise = []string{"localhost:9092"} })
	var leaderLog brokertest.Log
	first, second := cluster.Start(leaderLog.Collect), cluster.Start()
	admin := first.Dial().Encrypt(ca.Trust()).Login(brokertest.Admin)
	createUsers(t, admin, "ada")
	mustCreateTopic(t, admin, "orders", 2)
	succeed(t, second.Dial().Encrypt(ca.Trust()).Login(brokertest.Admin), &kmsg.MetadataRequest{}) // It reads Postgres.
	ada := second.Dial().Encrypt(ca.Trust()).Login("ada")
	// Each broker leads one partition.
	bothAnswer := func(want ...int16) func() bool {
		return func() bool {
			req := rights.Cases(rights.Names{Topic: "orders"})[kmsg.ListOffsets].Request.(*kmsg.ListOffsetsRequest)
			codes := codesIn(do(ada, req))
			req.Topics[0].Partitions[0].Partition = 1
			return slices.Equal(append(codes, codesIn(do(ada, req))...), want)
		}
	}
	refusal := kerr.TopicAuthorizationFailed.Code
	brokertest.Eventually(t, "both leaders refuse", bothAnswer(refusal, refusal))
	awaitLine(t, &leaderLog, "a request was denied", "principal=User:ada", "client=127.0.0.1", "api=ListOffsets",
		"resource=TOPIC:orders")

	allow := onTopic(access.Read, "ada", "orders")
	allow.Host = "127.0.0.1"
	grant(t, admin, allow)
	brokertest.Eventually(t, "both leaders answer", bothAnswer())
	deny := onTopic(access.All, "*", "ord")
	deny.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	deny.PermissionType = kmsg.ACLPermissionTypeDeny
	deny.Host = "127.0.0.0/8"
	grant(t, admin, deny)
	brokertest.Eventually(t, "both leaders refuse again", bothAnswer(refusal, refusal))
}

func TestATopicIsCreatedOnDemandOnlyByWhoMayCreateIt(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL)
	admin := b.Dial().Login(brokertest.Admin)
	createUsers(t, admin, "ada")
	grant(t, admin, onTopic(access.Write, "ada", "described"), onTopic(access.Create, "ada", "creatable"),
		onTopic(access.All, "ada", "both"))
	req := &kmsg.MetadataRequest{
		Version: 3,
		Topics: []kmsg.MetadataRequestTopic{
			{Topic: new("described")},
			{Topic: new("creatable")},
			{Topic: new("both")},
		},
	}
	codes := codesIn(do(b.Dial().Login("ada"), req))
	if topics := b.Int(`SELECT count(*) FROM topics`); topics != 1 || !slices.Equal(codes, []int16{29, 29}) {
		t.Errorf("%d topics were created, with the errors %v", topics, codes)
	}
}

func TestIdempotenceNeedsWriteOnAnyTopicAndTransactionsTheirID(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL)
	admin := b.Dial().Login(brokertest.Admin)
	createUsers(t, admin, "ada")
	ada := b.Dial().Login("ada")
	if codes := codesIn(do(ada, kmsg.NewPtrInitProducerIDRequest())); !slices.Equal(codes,
		[]int16{kerr.ClusterAuthorizationFailed.Code}) {
		t.Errorf("with no rights, the errors are %v", codes)
	}
	grant(t, admin, onTopic(access.Write, "ada", "orders"))
	succeed(t, ada, kmsg.NewPtrInitProducerIDRequest())

	produce := rights.Cases(rights.Names{Topic: "orders"})[kmsg.Produce].Request.(*kmsg.ProduceRequest)
	produce.Version, produce.TransactionID = 9, new("theirs")
	if codes := codesIn(do(ada, produce)); !slices.Equal(codes, []int16{kerr.TransactionalIDAuthorizationFailed.Code}) {
		t.Errorf("a write in another's transaction gave the errors %v", codes)
	}
}

func TestACLAPIsSayThatACLsAreOff(t *testing.T) {
	t.Parallel()
	conn := brokertest.Start(t).Dial()
	for _, key := range []kmsg.Key{kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs} {
		if codes := codesIn(do(conn, rights.Cases(rights.Names{Group: "g"})[key].Request)); !slices.Equal(codes,
			[]int16{kerr.SecurityDisabled.Code}) {
			t.Errorf("%s gave the errors %v", key.Name(), codes)
		}
	}
}

func TestNamesThatPostgresCannotHoldAreRefusedAlone(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL)
	admin := b.Dial().Login(brokertest.Admin)
	acls := []acl{
		onTopic(access.Read, "a\x00b", "t"),
		onTopic(access.Read, "ada", "\xff"),
		onTopic(access.Read, "o'; --\n", "t"),
	}
	users, err := rights.CreateUsers("a\x00b", "\xff", "o'; --\n")
	must.Succeed(t, err)
	codes := append(codesIn(do(admin, &kmsg.CreateACLsRequest{Creations: acls})), codesIn(do(admin, users))...)
	if stored := b.Int(`SELECT count(*) FROM acls JOIN credentials ON principal = 'User:' || user_name`); stored != 1 ||
		!slices.Equal(codes, []int16{42, 42, 93, 93}) {
		t.Errorf("%d were stored, with the errors %v", stored, codes)
	}
}
