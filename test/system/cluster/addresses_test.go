//go:build integration

package cluster

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/test/harness"
)

func requireLog(t *testing.T, broker *harness.Broker, text string) {
	t.Helper()
	broker.WaitUntil("to log "+text, func() bool { return strings.Contains(broker.Log(), text) })
}

func requireRefusalToStart(t *testing.T, broker *harness.Broker, advice string) {
	t.Helper()
	broker.Launch()
	if status := broker.Wait(); status == 0 || !strings.Contains(broker.Log(), advice) {
		t.Errorf("the broker exited with status %d and said %q, want a failure with %q", status, broker.Log(), advice)
	}
}

// Each broker has an address of its own on its first listener. Their second addresses all lead to one of them, as a
// load balancer may.
func TestListenersAnswerWithTheirOwnAddresses(t *testing.T) {
	t.Parallel()
	const partitions = 6
	c := harness.StartServices(t, harness.Options{})
	front := harness.FreeAddr(t)
	shared := strings.Replace(front, "127.0.0.1", "localhost", 1)
	own := map[string]bool{}
	for _, second := range []string{front, harness.FreeAddr(t), harness.FreeAddr(t)} {
		broker := c.NewBroker("--listen", second)
		broker.Args = append(broker.Args, "--advertise", broker.Addr, "--advertise", shared)
		broker.Start()
		own[broker.Addr] = true
	}
	c.Brokers[0].CreateTopic("events", partitions)
	awaitSpread(t, c, 3)

	for seed, expected := range map[string]func(string) bool{
		c.Brokers[1].Addr: func(addr string) bool { return own[addr] },
		shared:            func(addr string) bool { return strings.EqualFold(addr, shared) },
	} {
		client := c.Brokers[0].Client(byHand(), kgo.SeedBrokers(seed))
		produceToEach(t, client, "events", partitions)
		brokers, err := kadm.NewClient(client).ListBrokers(harness.Context(t))
		if err != nil {
			t.Fatal(err)
		}
		spellings := map[string]bool{}
		for _, broker := range brokers {
			addr := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
			if spellings[addr] = true; !expected(addr) {
				t.Errorf("a client of %s was told of %s", seed, addr)
			}
		}
		if len(spellings) != 3 {
			t.Errorf("a client of %s was told %v, want three different strings", seed, spellings)
		}
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{})
	running := c.Brokers[0]

	// The only thing that tells a broker of another cluster from a peer is the peer secret.
	stranger, err := net.Dial("tcp", running.PeerAddr)
	if err != nil {
		t.Fatal(err)
	}
	defer stranger.Close()
	_ = stranger.SetDeadline(time.Now().Add(harness.Timeout))
	if forward.Open(stranger, []byte("the secret of another cluster"), forward.Hello{}) == nil {
		t.Error("a peer with another secret was accepted")
	}
	requireLog(t, running, "it does not know this cluster's secret")

	confused := running.Client(kgo.SeedBrokers(running.PeerAddr), kgo.RequestRetries(0))
	if confused.Ping(harness.Context(t)) == nil {
		t.Error("the peer listener answered a Kafka client")
	}
	requireLog(t, running, "it is not a Varve broker")

	for _, wildcard := range []string{"0.0.0.0:9092", "[::]:9092", ":9092"} {
		requireRefusalToStart(t, c.NewBroker("--advertise", wildcard), "give the DNS name of this broker")
	}
	requireRefusalToStart(t, c.NewBroker("--peer-advertise", "0.0.0.0:9093"), "is a wildcard")
	requireRefusalToStart(t, c.NewBroker("--advertise", "localhost"), "write it as HOST:PORT")
	requireRefusalToStart(t, c.NewBroker("--advertise", "localhost:1", "--advertise", "localhost:2"), "go in pairs")
	requireLog(t, c.AddBroker("--advertise", running.Addr), "give --advertise a DNS name")
	requireRefusalToStart(t, c.NewBroker("--postgres", c.Postgres.URL(t)), "belongs to another database")
}

func TestClustersThatStartTogetherDoNotShareAPrefix(t *testing.T) {
	t.Parallel()
	c := harness.StartServices(t, harness.Options{Proxy: true})
	// PUTs are delayed, so that each cluster finds the prefix empty before the other has written its marker.
	c.Proxy.Delay(time.Second, 0)
	first, second := c.NewBroker(), c.NewBroker("--postgres", c.Postgres.URL(t))
	first.Launch()
	second.Launch()
	serving := 0
	for _, broker := range c.Brokers {
		harness.Eventually(t, "a broker to serve or exit", func() bool { return !broker.Running() || broker.Ready() })
		if broker.Running() {
			serving++
		} else if !strings.Contains(broker.Log(), "belongs to another database") {
			t.Errorf("a broker exited with %q", broker.Log())
		}
	}
	if serving > 1 {
		t.Error("both clusters serve")
	}
}
