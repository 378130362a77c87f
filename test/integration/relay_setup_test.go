package integration

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/ports"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

// relaying is two brokers in different zones, behind one address. The topic's one partition is led by one of them, and
// its connection goes to the other.
type relaying struct {
	topic
	receiver, leader *brokertest.Broker
	link             *relayLink
	// atLeader has a connection to the leader, for looking at the log.
	atLeader topic
}

// behindOneAddress also sets the inline budget, and leaves the journal alone for as long as the test runs.
func behindOneAddress(inlineRate int64) brokertest.Option {
	return func(c *broker.Config) {
		c.Advertise, c.Log.InlineRate = []string{"localhost:9092"}, inlineRate
		c.Log.CheckpointInterval = 10 * brokertest.Timeout
	}
}

// startRelaying takes the topic's settings as names and values in turn. The partition begins with the record "first",
// which has opened the connection's stream to the leader.
func startRelaying(t *testing.T, inlineRate int64, settings ...string) relaying {
	t.Helper()
	t.Parallel()
	cluster := brokertest.NewCluster(t, behindOneAddress(inlineRate))
	r := relaying{link: startRelayLink(t)}
	r.leader = cluster.Start(brokertest.InZone("b"), r.link.inFront)
	r.atLeader = createTopic(t, r.leader, "relayed", 1, settings...)
	r.receiver = cluster.Start(brokertest.InZone("a"))
	r.topic = r.atLeader.on(r.receiver)
	r.store(keyedBatch("first"))
	return r
}

func keyedBatch(value string) []byte {
	return recordtest.Build(recordtest.Spec{}, recordtest.Item{Key: []byte("k"), Value: []byte(value), Timestamp: 1})
}

// sendTo sends a batch to one partition, and does not wait for the answer.
func (tp topic) sendTo(index int32, acks int16, batch []byte) *kmsg.ProduceRequest {
	req := tp.produceRequest(usualProduce, batch)
	req.Acks, req.Topics[0].Partitions[0].Partition = acks, index
	tp.conn.Send(req)
	return req
}

func (tp topic) answerTo(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	tp.t.Helper()
	return receive[*kmsg.ProduceResponse](tp, req).Topics[0].Partitions[0]
}

// awaitRead returns once the broker has started the connection's requests, which must all have acks=0.
func (tp topic) awaitRead() { do(tp.conn, &kmsg.ApiVersionsRequest{}) }

// awaitValues waits until a partition has that many records, and checks them.
func (tp topic) awaitValues(index int32, want ...string) {
	tp.t.Helper()
	var got []string
	must.Eventually(tp.t, "the records have arrived", func() bool {
		req := tp.fetchRequest(usualFetch, int64(len(got)))
		req.Topics[0].Partitions[0].Partition = index
		got = append(got, valuesOf(tp.t, tp.fetch(req)[0].RecordBatches)...)
		return len(got) >= len(want)
	})
	must.Equal(tp.t, "the records", want, got)
}

// holdJournalPuts makes the PUTs of journal objects wait until release is called. awaitPut waits for the first.
func holdJournalPuts(t *testing.T, b *brokertest.Broker) (awaitPut, release func()) {
	var begun atomic.Bool
	released := make(chan struct{})
	b.Bucket.Before(func(ctx context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put && strings.HasPrefix(call.Key, segment.JournalFolder) {
			begun.Store(true)
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return func() { must.Eventually(t, "a PUT has begun", begun.Load) }, sync.OnceFunc(func() { close(released) })
}

// relayLink is a proxy in front of one broker's peer listener. It counts and disturbs only the streams that relay
// batches.
type relayLink struct {
	listener net.Listener
	target   string
	// bytes counts both directions.
	bytes atomic.Int64
	// beforeMessage, if set, is called before any bytes go to the broker.
	beforeMessage atomic.Pointer[func()]
	// losesAnswers makes the broker's next bytes break their stream.
	losesAnswers atomic.Bool
}

func startRelayLink(t *testing.T) *relayLink {
	l := &relayLink{listener: must.Get(net.Listen("tcp", "127.0.0.1:0"))(t), target: ports.Reserve(t)}
	var pumps sync.WaitGroup
	t.Cleanup(func() { _ = l.listener.Close(); pumps.Wait() })
	pumps.Go(func() {
		for near, err := l.listener.Accept(); err == nil; near, err = l.listener.Accept() {
			pumps.Go(func() { l.serve(near) })
		}
	})
	return l
}

func (l *relayLink) inFront(c *broker.Config) {
	c.PeerListen, c.PeerAdvertise = l.target, l.listener.Addr().String()
}

func (l *relayLink) serve(near net.Conn) {
	defer func() { _ = near.Close() }()
	far, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	var relays atomic.Bool
	pump := func(from, to net.Conn, passes func() bool) {
		defer func() { _ = to.Close() }()
		for chunk := make([]byte, 32<<10); ; {
			n, err := from.Read(chunk)
			if err != nil || relays.Load() && !passes() {
				return
			}
			if relays.Load() || bytes.Contains(chunk[:n], []byte(`"purpose":"produce"`)) {
				relays.Store(true)
				l.bytes.Add(int64(n))
			}
			_, _ = to.Write(chunk[:n])
		}
	}
	var back sync.WaitGroup
	defer back.Wait()
	back.Go(func() { pump(far, near, func() bool { return !l.losesAnswers.Swap(false) }) })
	pump(near, far, func() bool {
		if hook := l.beforeMessage.Load(); hook != nil {
			(*hook)()
		}
		return true
	})
}

// holdMessages makes the messages wait until release is called. awaitHeld waits for the first.
func (l *relayLink) holdMessages(t *testing.T) (awaitHeld, release func()) {
	var held atomic.Bool
	released := make(chan struct{})
	l.beforeMessage.Store(new(func() { held.Store(true); <-released }))
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return func() { must.Eventually(t, "a message is held", held.Load) }, release
}
