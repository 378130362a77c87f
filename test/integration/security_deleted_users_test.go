package integration

import (
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/metadata/access"
)

func deleteCredential(t *testing.T, admin *brokertest.Conn, user string, mechanisms ...access.Mechanism) {
	t.Helper()
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, m := range mechanisms {
		req.Deletions = append(req.Deletions,
			kmsg.AlterUserSCRAMCredentialsRequestDeletion{Name: user, Mechanism: int8(m)})
	}
	succeed(t, admin, req)
}

// loggedIn waits for a broker to hear of a new user.
func loggedIn(t *testing.T, b *brokertest.Broker, user string) (conn *brokertest.Conn) {
	t.Helper()
	brokertest.Eventually(t, user+" can log in", func() bool {
		conn = b.Dial()
		return conn.TryLogin(user, rights.Password).ErrorCode == 0
	})
	return conn
}

// closedUnanswered waits for the broker to close a connection that sends nothing more.
func closedUnanswered(conn *brokertest.Conn) bool {
	_, err := conn.Receive(&kmsg.FetchRequest{Version: 11})
	return err != nil && !os.IsTimeout(err)
}

func TestADeletedUsersConnectionsEndOnEveryBroker(t *testing.T) {
	t.Parallel()
	// With no ACLs, nothing else would stop the user.
	cluster := brokertest.NewCluster(t, withSASL, withoutACLs, oneAddress)
	first, second := cluster.Start(), cluster.Start()
	admin := first.Dial().Login(brokertest.Admin)
	createUsers(t, admin, "ada", "bob")
	mustCreateTopic(t, admin, "orders", 2)
	bob, busy := loggedIn(t, second, "bob"), loggedIn(t, first, "ada")
	waiting := map[string]*brokertest.Conn{
		"idle":           loggedIn(t, first, "ada"),
		"idle elsewhere": loggedIn(t, second, "ada"),
	}
	// One of the two fetches is passed on to the other broker.
	for partition, name := range []string{"in a long poll", "in another long poll"} {
		conn := loggedIn(t, second, "ada")
		awaitBothLeaders(t, conn)
		fetch := rights.Cases(rights.Names{Topic: "orders"})[kmsg.Fetch].Request.(*kmsg.FetchRequest)
		fetch.Version, fetch.MinBytes, fetch.MaxWaitMillis = 11, 1, 25_000
		fetch.Topics[0].Partitions[0].Partition = int32(partition)
		conn.Send(fetch)
		waiting[name] = conn
	}

	deleteCredential(t, admin, "ada", access.SHA256)
	if !closedAfter(busy, &kmsg.MetadataRequest{}) {
		t.Fatal("the deleted user's next request was answered")
	}
	for name, conn := range waiting {
		if !closedUnanswered(conn) {
			t.Errorf("the connection that was %s stayed open", name)
		}
	}
	brokertest.Eventually(t, "only the standing connection between the brokers is left", func() bool {
		return metricstest.Scrape(t, first.HTTPAddr).Sum("varve_connections", "kind", "peer") == 1
	})
	succeed(t, bob, &kmsg.MetadataRequest{})
}

func TestAUserMadeAgainDoesNotKeepTheOldOnesConnections(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, withSASL)
	link := pgproxy.Start(t, cluster.PostgresURL)
	admin := cluster.Start().Dial().Login(brokertest.Admin)
	createUsers(t, admin, "ada")
	old := cluster.Start(func(c *broker.Config) { c.PostgresURL = link.URL }).Dial().Login("ada")

	// This broker is disconnected meanwhile, so it never sees the moment at which no user ada exists.
	link.SetDown(true)
	deleteCredential(t, admin, "ada", access.SHA256)
	createUsers(t, admin, "ada")
	link.SetDown(false)
	if !closedUnanswered(old) {
		t.Error("the old connection stayed open")
	}
}

func TestANewPasswordOrMechanismKeepsConnectionsAndACLs(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL)
	admin := b.Dial().Login(brokertest.Admin)
	mustCreateTopic(t, admin, "orders", 1)
	createUsers(t, admin, "ada")
	grant(t, admin, onTopic(access.Read, "ada", "orders"))
	ada := b.Dial().Login("ada")

	createUsers(t, admin, "ada")
	swap, err := rights.CreateUsers("ada")
	must.Succeed(t, err)
	swap.Upsertions[0].Mechanism = int8(access.SHA512)
	swap.Deletions = []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "ada", Mechanism: int8(access.SHA256)}}
	succeed(t, admin, swap)
	createUsers(t, admin, "ada")
	deleteCredential(t, admin, "ada", access.SHA512)
	succeed(t, ada, rights.Cases(rights.Names{Topic: "orders"})[kmsg.ListOffsets].Request)
}

func TestAUserWhoDeletesItselfIsAnswered(t *testing.T) {
	t.Parallel()
	admin := brokertest.Start(t, withSASL).Dial().Login(brokertest.Admin)
	deleteCredential(t, admin, brokertest.Admin, access.Mechanisms...)
	if !closedAfter(admin, &kmsg.MetadataRequest{}) {
		t.Error("its next request was answered too")
	}
}

func TestADeletedUsersACLsGoWithIt(t *testing.T) {
	t.Parallel()
	issuer := certtest.StartIssuer(t)
	for name, c := range map[string]struct {
		oauth auth.TokenSettings
		left  []string
	}{
		"passwords only": {left: []string{"ALLOW User:*", "ALLOW User:adam"}},
		// A token for ada must not gain what User:* may do.
		"tokens too": {
			auth.TokenSettings{JWKSURL: issuer.URL, Issuer: issuer.URL, Audience: certtest.Audience},
			[]string{"ALLOW User:*", "ALLOW User:adam", "DENY User:ada"},
		},
	} {
		b := brokertest.Start(t, withSASL, func(config *broker.Config) { config.Security.OAuth = c.oauth })
		admin := b.Dial().Login(brokertest.Admin)
		mustCreateTopic(t, admin, "orders", 1)
		createUsers(t, admin, "ada", "*")
		deny := onTopic(access.Read, "ada", "news")
		deny.PermissionType = kmsg.ACLPermissionTypeDeny
		grant(t, admin, onTopic(access.Read, "ada", "orders"), onTopic(access.Read, "adam", "orders"),
			onTopic(access.Read, "*", "news"), deny)

		deleteCredential(t, admin, "ada", access.SHA256)
		deleteCredential(t, admin, "*", access.SHA256)
		createUsers(t, admin, "ada")
		if !denied(do(b.Dial().Login("ada"), rights.Cases(rights.Names{Topic: "orders"})[kmsg.ListOffsets].Request)) {
			t.Errorf("%s: the new ada has the old one's right", name)
		}
		all := &kmsg.DescribeACLsRequest{
			Version:             3,
			ResourceType:        1,
			ResourcePatternType: 1,
			Operation:           1,
			PermissionType:      1,
		}
		var left []string
		for _, resource := range succeed(t, admin, all).(*kmsg.DescribeACLsResponse).Resources {
			for _, a := range resource.ACLs {
				left = append(left, a.PermissionType.String()+" "+a.Principal)
			}
		}
		if slices.Sort(left); !slices.Equal(left, c.left) {
			t.Errorf("%s: the ACLs left are %q, want %q", name, left, c.left)
		}
	}
}
