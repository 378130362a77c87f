package broker_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

// twoBrokers returns a cluster in which each broker leads one partition of a topic, and has written a record to it.
func twoBrokers(t *testing.T) (first, second *brokertest.Broker) {
	cluster := brokertest.NewCluster(t, rarelyCheckpoint, shortLease)
	first, second = cluster.Start(), cluster.Start()
	createTopic(t, second, "orders", 2)
	for _, b := range []*brokertest.Broker{first, second} {
		produceToLed(t, b)
	}
	return first, second
}

func produceToLed(t *testing.T, b *brokertest.Broker) {
	conn := b.Dial()
	brokertest.Eventually(t, "a write", func() bool {
		return tryProduce(conn, "orders", 0, recordtest.Values("v")) == 0 ||
			tryProduce(conn, "orders", 1, recordtest.Values("v")) == 0
	})
}

func requireAllInBucket(t *testing.T, c *brokertest.Cluster, records int64) {
	t.Helper()
	must.Equal(t, "records in the bucket", records, c.Int(`SELECT sum(tiered_end) FROM partitions`))
}

// The first broker's hand-over is held in its checkpoint. Meanwhile it takes one
// more record, and the broker to which it is about to hand the partition stops.
func TestBrokersThatStopTogetherLeaveEverythingInTheBucket(t *testing.T) {
	t.Parallel()
	first, second := twoBrokers(t)
	held, resume := make(chan struct{}), make(chan struct{})
	turn := make(chan struct{}, 1)
	turn <- struct{}{}
	first.Bucket.Before(func(_ context.Context, call buckettest.Call) error {
		if !strings.HasSuffix(call.Key, ".log") {
			return nil
		}
		select {
		case <-turn:
			close(held)
			<-resume
		default:
		}
		return nil
	})
	var stopping sync.WaitGroup
	stopping.Go(first.Stop)
	<-held
	produceToLed(t, first)
	second.Stop()
	close(resume)
	stopping.Wait()
	requireAllInBucket(t, first.Cluster, 3)
}

func TestTheLastBrokerUploadsWhatADeadOneLeft(t *testing.T) {
	t.Parallel()
	first, second := twoBrokers(t)
	second.Kill()
	first.Stop()
	requireAllInBucket(t, first.Cluster, 2)
}

func TestOnlyTheLastBrokerFailsIfTheBucketIsDown(t *testing.T) {
	t.Parallel()
	first, second := twoBrokers(t)
	first.Bucket.Before(failing(buckettest.Put))
	first.Stop()
	requireError(t, "the last broker", second.TryStop(), broker.ErrNotInBucket, "start a broker")

	first.Bucket.Before(nil)
	first.Restart().Stop()
	requireAllInBucket(t, first.Cluster, 2)
}

func TestABrokerStopsCleanlyThoughTheReplyToItsAnnouncementIsLost(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, rarelyCheckpoint)
	link := pgproxy.Start(t, cluster.PostgresURL)
	b := withOrders(t, cluster, func(c *broker.Config) { c.PostgresURL = link.URL })
	reply := link.HoldReply("SET draining = true")
	var stopping sync.WaitGroup
	stopping.Go(b.Stop)
	reply.Await()
	reply.Lose()
	stopping.Wait()
	requireAllInBucket(t, cluster, 1)
}

func TestABrokerThatStopsOutOfTouchWithPostgresFails(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, rarelyCheckpoint)
	link := pgproxy.Start(t, cluster.PostgresURL)
	b := withOrders(t, cluster, func(c *broker.Config) { c.PostgresURL = link.URL })
	link.SetDown(true)
	requireError(t, "the broker", b.TryStop(), broker.ErrNotInBucket, "out of touch")
}

func TestTheLastBrokerWritesTheMarkersThatAreOwed(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, rarelyCheckpoint)
	b := cluster.Start()
	createTopic(t, b, "orders", 1)
	client := b.Client(kgo.TransactionalID("teller"), kgo.DefaultProduceTopic("orders"))
	must.Succeed(t, client.BeginTransaction())
	must.Succeed(t, client.ProduceSync(t.Context(), kgo.StringRecord("v")).FirstErr())

	// The commit is decided after the broker has let go of the partition, as it is on another broker that stops later.
	cluster.Exec(`
CREATE FUNCTION decide() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN UPDATE transaction_partitions SET commits = true, marker_epoch = 0; RETURN NULL; END $$;
CREATE TRIGGER decide AFTER UPDATE OF released_end ON partitions EXECUTE FUNCTION decide()`)
	b.Stop()
	requireAllInBucket(t, cluster, 2)
}
