package integration

import (
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func startBehindProxy(t *testing.T, options ...brokertest.Option) (*brokertest.Broker, *pgproxy.Proxy) {
	t.Helper()
	c := brokertest.NewCluster(t, options...)
	postgres := pgproxy.Start(t, c.PostgresURL)
	return c.Start(func(c *broker.Config) { c.PostgresURL = postgres.URL }), postgres
}

func awaitReadiness(t *testing.T, b *brokertest.Broker, status int) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	brokertest.Eventually(t, "/readyz says "+http.StatusText(status), func() bool {
		resp, err := client.Get("http://" + b.HTTPAddr + "/readyz")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == status
	})
}

func TestBrokerWithoutALeaseSendsClientsElsewhereAndKeepsItsState(t *testing.T) {
	t.Parallel()
	b, postgres := startBehindProxy(t, func(c *broker.Config) { c.Lease = 2 * time.Second })
	tp := createTopic(t, b, "leased", 1)
	tp.store(recordtest.Values("a"))

	postgres.SetDown(true)
	awaitReadiness(t, b, http.StatusServiceUnavailable)
	expectCode(t, "produce", tp.produce(tp.produceRequest(usualProduce, recordtest.Values("refused")))[0].ErrorCode,
		kerr.NotLeaderForPartition)
	expectCode(t, "fetch", tp.fetch(tp.fetchRequest(usualFetch, 0))[0].ErrorCode, kerr.NotLeaderForPartition)
	tp.conn.Send(metadataRequest(12, false))
	first := receive[*kmsg.MetadataResponse](tp, metadataRequest(12, false))
	if first.Topics[0].Partitions[0].Leader != -1 {
		t.Errorf("it still names itself the leader: %+v", first.Topics[0])
	}
	tp.conn.Send(metadataRequest(12, false))
	expectClosed(t, tp.conn)

	postgres.SetDown(false)
	awaitReadiness(t, b, http.StatusOK)
	tp = tp.on(b).served(1)
	tp.expect("a")
	if epoch := tp.offsetAt(7, 0, -1).LeaderEpoch; epoch != 0 {
		t.Errorf("the partition moved to epoch %d", epoch)
	}
}

func TestFencedBrokerOpensANewSession(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "fenced", 1)
	tp.store(recordtest.Values("a"))
	b.Exec(`UPDATE sessions SET fenced = true`)
	expectClosed(t, tp.conn)
	brokertest.Eventually(t, "the partition moves",
		func() bool { return b.Int(`SELECT leader_epoch FROM partitions`) == 1 })
	awaitReadiness(t, b, http.StatusOK)
	tp = tp.on(b).served(1)
	tp.store(recordtest.Values("b"))
	tp.expect("a", "b")
}

func TestIdleBrokerSendsTheBucketNothing(t *testing.T) {
	t.Parallel()
	const interval = 20 * time.Millisecond
	b, postgres := startBehindProxy(t, func(c *broker.Config) {
		c.Log.CheckpointInterval, c.CompactionInterval, c.GCGrace = interval, interval, 0
	})
	createTopic(t, b, "idle", 1).store(recordtest.Values("a"))
	brokertest.Eventually(t, "the record is in the bucket",
		func() bool { return b.Int(`SELECT count(*) FROM segments`) > 0 })
	brokertest.Eventually(t, "ten intervals pass with no call", func() bool {
		before := len(b.Bucket.Calls())
		for range 10 {
			// The journal is trimmed once in each interval.
			trim := postgres.HoldStatement("DELETE FROM journal")
			trim.Await()
			trim.Release()
		}
		return len(b.Bucket.Calls()) == before
	})
}
