package broker_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/base/testkit/ports"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

const fencedEarly = "its process has died"

// steadyLease is long enough that a busy machine does not look like an outage of Postgres.
func steadyLease(c *broker.Config) { c.Lease = 6 * time.Second }

func TestRequestsThatWouldNameADeadBrokerWaitForItsSuccessor(t *testing.T) {
	t.Parallel()
	var log brokertest.Log
	oneAddress := func(c *broker.Config) { c.Advertise = []string{"localhost:9092"} }
	cluster := brokertest.NewCluster(t, steadyLease, oneAddress)
	survivor, victim := cluster.Start(log.Collect), cluster.Start()
	await(t, survivor, 1, "varve_watched_peers")
	createTopic(t, survivor, "orders", 2)
	partition := int32(cluster.Int(`SELECT index FROM partitions JOIN sessions s ON s.id = leader WHERE node_id = 2`))
	var keys []string
	for i := range 64 {
		keys = append(keys, fmt.Sprint("key", i))
	}
	coordinated := func(keyType int8) func(*brokertest.Conn) bool {
		return func(conn *brokertest.Conn) bool {
			req := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: keyType, CoordinatorKeys: keys}
			return !slices.ContainsFunc(brokertest.Do[*kmsg.FindCoordinatorResponse](conn, req).Coordinators,
				func(c kmsg.FindCoordinatorResponseCoordinator) bool { return c.NodeID != 1 })
		}
	}
	victim.Kill()
	await(t, survivor, 0, "varve_watched_peers")

	var asking sync.WaitGroup
	for name, findsSuccessor := range map[string]func(*brokertest.Conn) bool{
		"Metadata": func(conn *brokertest.Conn) bool {
			req := &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: new("orders")}}}
			return brokertest.Do[*kmsg.MetadataResponse](conn, req).Topics[0].Partitions[partition].Leader == 1
		},
		"FindCoordinator of groups":       coordinated(0),
		"FindCoordinator of transactions": coordinated(1),
		"Produce": func(conn *brokertest.Conn) bool {
			return tryProduce(conn, "orders", partition, recordtest.Values("v")) == 0
		},
	} {
		conn := survivor.Dial()
		asking.Go(func() {
			// On a busy machine the failover may take longer than a request waits.
			if began := time.Now(); !findsSuccessor(conn) && time.Since(began) < time.Second {
				t.Errorf("%s did not wait for the failover", name)
			}
		})
	}
	asking.Wait()
	await(t, survivor, 1, "varve_fences_total")
	if !log.Has(fencedEarly) {
		t.Error("the dead broker was fenced only when its lease ran out")
	}
}

func TestAnOnlyBrokerThatRestartsOnItsPortsDoesNotWaitForItsLease(t *testing.T) {
	t.Parallel()
	var log brokertest.Log
	peerPort := ports.Reserve(t)
	b := brokertest.Start(t, steadyLease, log.Collect, func(c *broker.Config) { c.PeerListen = peerPort })
	createTopic(t, b, "orders", 1)
	produce(t, b.Dial(), "orders", 0, recordtest.Values("v"))
	b.Kill()
	b = b.Restart()
	if !log.Has(fencedEarly) {
		t.Error("the broker waited for its old lease to run out")
	}
	must.Equal(t, "the log's end", 1, fetch(b.Dial(), "orders", 0, 0).HighWatermark)
}

func TestBrokersWatchEachOtherOverTLS(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, brokertest.Secured("SASL_SSL", certtest.NewAuthority(t).Issue(t, "localhost")))
	first, second := cluster.Start(), cluster.Start()
	await(t, first, 1, "varve_watched_peers")
	await(t, second, 1, "varve_watched_peers")
	second.Stop()
	await(t, first, 0, "varve_watched_peers")
	expect(t, first, 0, "varve_fences_total")
}

// A broker that is between sessions does not renew, and one that is shutting down has closed its port. Neither may look
// dead, so the standing connection must stay open.
func TestAStandingConnectionLastsAsLongAsTheProcess(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, shortLease)
	link := pgproxy.Start(t, cluster.PostgresURL)
	b := cluster.Start(func(c *broker.Config) { c.PostgresURL = link.URL })

	db := must.Get(pgx.Connect(t.Context(), cluster.PostgresURL))(t)
	defer db.Close(t.Context())
	hello := forward.Hello{Purpose: forward.PurposeWatch}
	var address string
	var secret []byte
	must.Succeed(t, db.QueryRow(t.Context(), `SELECT s.id, peer_address, peer_secret FROM sessions s, cluster`).
		Scan(&hello.To, &address, &secret))
	standing := must.Get(net.Dial("tcp", address))(t)
	defer standing.Close()
	must.Succeed(t, forward.Open(standing, secret, hello))
	read := func(wait time.Duration) error {
		_ = standing.SetReadDeadline(time.Now().Add(wait))
		_, err := standing.Read(make([]byte, 1))
		return err
	}
	requireOpen := func(when string) {
		t.Helper()
		if err := read(10 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s, reading the standing connection gave %v", when, err)
		}
	}

	opening := link.HoldStatement("INSERT INTO sessions")
	cluster.Exec(`UPDATE sessions SET fenced = true`)
	opening.Await()
	requireOpen("between sessions")
	opening.Release()
	await(t, b, 1, "varve_ready")

	lastStep := link.HoldStatement("WITH ended AS")
	var stopping sync.WaitGroup
	stopping.Go(b.Stop)
	lastStep.Await()
	if _, err := net.Dial("tcp", address); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dialling a broker that is shutting down gave %v", err)
	}
	requireOpen("late in a shutdown")
	lastStep.Release()
	stopping.Wait()
	if err := read(brokertest.Timeout); !errors.Is(err, io.EOF) {
		t.Errorf("after the broker's exit, reading the standing connection gave %v", err)
	}
}
