package integration

import (
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/metadata"
)

func advertising(addresses ...string) brokertest.Option {
	return func(c *broker.Config) { c.Advertise = addresses }
}

var oneAddress = advertising("localhost:9092")

// awaitBothLeaders asks on one connection for both partitions of "orders", which two brokers lead.
func awaitBothLeaders(t *testing.T, conn *brokertest.Conn) {
	t.Helper()
	req := rights.Cases(rights.Names{Topic: "orders"})[kmsg.ListOffsets].Request.(*kmsg.ListOffsetsRequest)
	for partition := range int32(2) {
		req.Topics[0].Partitions[0].Partition = partition
		brokertest.Eventually(t, "the leader answers", func() bool { return len(codesIn(do(conn, req))) == 0 })
	}
}

func TestRequestsArePassedOnWhilePeerTLSIsTurnedOn(t *testing.T) {
	t.Parallel()
	id := certtest.NewAuthority(t).Issue(t, "broker")
	cluster := brokertest.NewCluster(t, oneAddress)
	plain := cluster.Start()
	encrypted := cluster.Start(func(c *broker.Config) {
		c.Security.TLS.Certs, c.Security.TLS.Keys, c.Security.PeerTLS = []string{
			id.CertFile,
		}, []string{
			id.KeyFile,
		}, true
	})
	mustCreateTopic(t, encrypted.Dial(), "orders", 2)
	awaitBothLeaders(t, plain.Dial())
	awaitBothLeaders(t, encrypted.Dial())
}

func TestClientsAreToldTheListenerOfTheirKindInAnyOrder(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, withSASL, withoutACLs)
	first := cluster.Start(listeningAs("PLAINTEXT", "SASL_PLAINTEXT"), advertising("open-1.test:1", "kafka.test:9093"))
	second := cluster.Start(listeningAs("SASL_PLAINTEXT", "PLAINTEXT"), advertising("kafka.test:9093", "open-2.test:2"))
	brokersFor := func(conn *brokertest.Conn) (addresses []string) {
		for _, b := range succeed(t, conn, &kmsg.MetadataRequest{Version: 9}).(*kmsg.MetadataResponse).Brokers {
			addresses = append(addresses, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
		}
		return addresses
	}
	admin := second.Dial().Login(brokertest.Admin)
	if got, want := brokersFor(admin), []string{"kafka.test:9093", "Kafka.test:9093"}; !slices.Equal(got, want) {
		t.Fatalf("a client that logs in is told %q, want %q", got, want)
	}
	mustCreateTopic(t, admin, "orders", 2)
	awaitBothLeaders(t, admin)
	if got, want := brokersFor(first.Dial()), []string{"open-1.test:1", "open-2.test:2"}; !slices.Equal(got, want) {
		t.Errorf("a client with no login is told %q, want %q", got, want)
	}
}

func TestGarbageWaitsForTheLongestGrace(t *testing.T) {
	t.Parallel()
	patient := brokertest.Start(t, func(c *broker.Config) { c.GCGrace, c.CompactionInterval = time.Hour, time.Hour })
	store, err := metadata.Open(t.Context(), patient.PostgresURL)
	must.Succeed(t, err)
	defer store.Close()
	patient.Exec(`
INSERT INTO garbage (key, queued_at) VALUES ('old', now() - interval '61m'), ('new', now() - interval '59m')`)
	claim := func(want string) {
		t.Helper()
		// This is what a broker with --gc-grace 1m asks.
		keys, err := store.Garbage.ClaimGarbage(t.Context(), time.Minute, time.Hour, 10)
		if err != nil || !slices.Equal(keys, []string{want}) {
			t.Errorf("claimed %q, %v; want %q", keys, err, want)
		}
	}
	claim("old")
	patient.Stop()
	claim("new")
}

func TestTheLowestInlineRateHoldsForEveryBroker(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, oneAddress, func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour })
	cluster.Start(func(c *broker.Config) { c.Log.InlineRate = 0 })
	conn := cluster.Start().Dial()
	mustCreateTopic(t, conn, "orders", 2)
	awaitBothLeaders(t, conn)
	req := rights.Cases(rights.Names{Topic: "orders"})[kmsg.Produce].Request.(*kmsg.ProduceRequest)
	req.Version, req.TimeoutMillis = 9, 30_000
	for partition := range int32(2) {
		sent := &req.Topics[0].Partitions[0]
		sent.Partition, sent.Records = partition, recordtest.Values("v")
		succeed(t, conn, req)
	}
	if inline := cluster.Int(`SELECT count(data) FROM journal`); inline != 0 {
		t.Errorf("%d flushes went into Postgres", inline)
	}
}
