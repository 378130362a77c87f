package transactions_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// The versions of Produce, TxnOffsetCommit and EndTxn that make up a protocol.
type protocol struct{ produce, offsets, end int16 }

var classic, v2 = protocol{9, 3, 3}, protocol{12, 5, 5}

func inBothProtocols(t *testing.T, test func(*testing.T, protocol)) {
	t.Parallel()
	t.Run("classic", func(t *testing.T) { test(t, classic) })
	t.Run("v2", func(t *testing.T) { test(t, v2) })
}

// fixture is a broker whose statements a test can hold, with a topic "t" of one partition.
type fixture struct {
	*brokertest.Broker
	t        *testing.T
	postgres *pgproxy.Proxy
	conn     *brokertest.Conn
}

func newFixture(t *testing.T, options ...brokertest.Option) *fixture {
	t.Parallel()
	c := brokertest.NewCluster(t, options...)
	r := &fixture{t: t, postgres: pgproxy.Start(t, c.PostgresURL)}
	r.Broker = c.Start(func(config *broker.Config) { config.PostgresURL = r.postgres.URL })
	r.conn = r.Dial()
	r.create("t", nil)
	return r
}

func (r *fixture) create(topic string, settings map[string]*string) {
	r.t.Helper()
	if _, err := kadm.NewClient(r.Client()).CreateTopic(r.t.Context(), 1, -1, settings, topic); err != nil {
		r.t.Fatal(err)
	}
}

func (r *fixture) crashAndRestart() {
	r.Crash()
	r.restart()
}

func (r *fixture) restart() {
	r.Broker = r.Restart()
	r.conn = r.Dial()
}

// joinedBy returns the fixture as it is seen through another broker of its cluster.
func (r *fixture) joinedBy(b *brokertest.Broker) *fixture {
	return &fixture{Broker: b, t: r.t, postgres: r.postgres, conn: b.Dial()}
}

// topicLedBy adds a topic to a cluster of two brokers, and returns the one of the two topics that other serves.
func (r *fixture) topicLedBy(other *fixture) string {
	r.create("u", nil)
	var led string
	brokertest.Eventually(r.t, "each broker leads a topic", func() bool {
		for mine, theirs := range map[string]string{"t": "u", "u": "t"} {
			if r.fetch(mine, 0, 1).ErrorCode == 0 && other.fetch(theirs, 0, 1).ErrorCode == 0 {
				led = theirs
			}
		}
		return led != ""
	})
	return led
}

// code sends a request that names at most one partition, and returns its outcome.
func (r *fixture) code(req kmsg.Request) int16 {
	r.t.Helper()
	return codeOf(brokertest.Do[kmsg.Response](r.conn, req))
}

func codeOf(resp kmsg.Response) int16 {
	switch resp := resp.(type) {
	case *kmsg.InitProducerIDResponse:
		return resp.ErrorCode
	case *kmsg.AddPartitionsToTxnResponse:
		return resp.Topics[0].Partitions[0].ErrorCode
	case *kmsg.AddOffsetsToTxnResponse:
		return resp.ErrorCode
	case *kmsg.TxnOffsetCommitResponse:
		return resp.Topics[0].Partitions[0].ErrorCode
	case *kmsg.ProduceResponse:
		return resp.Topics[0].Partitions[0].ErrorCode
	default:
		return resp.(*kmsg.EndTxnResponse).ErrorCode
	}
}

// must repeats a request while its answer is one that clients retry.
func (r *fixture) must(req kmsg.Request) (resp kmsg.Response) {
	r.t.Helper()
	brokertest.Eventually(r.t, kmsg.NameForKey(req.Key())+" succeeds", func() bool {
		resp = brokertest.Do[kmsg.Response](r.conn, req)
		err := kerr.ErrorForCode(codeOf(resp))
		if err != nil && !kerr.IsRetriable(err) {
			r.t.Fatalf("%s: %v", kmsg.NameForKey(req.Key()), err)
		}
		return err == nil
	})
	return resp
}

func (r *fixture) refuses(what string, req kmsg.Request, want *kerr.Error) {
	r.t.Helper()
	if got := r.code(req); got != want.Code {
		r.t.Errorf(
			"%s, %s v%d: got %v, want %s",
			what,
			kmsg.NameForKey(req.Key()),
			req.GetVersion(),
			kerr.ErrorForCode(got),
			want.Message,
		)
	}
}

// later sends a request on a connection of its own, and returns a wait for its outcome.
func (r *fixture) later(req kmsg.Request) func() int16 {
	conn := r.Dial()
	conn.Send(req)
	return func() int16 {
		resp, err := conn.Receive(req)
		if err != nil {
			r.t.Fatal(err)
		}
		return codeOf(resp)
	}
}

func (r *fixture) fetch(topic string, offset int64, maxBytes int32) *kmsg.FetchResponseTopicPartition {
	req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, maxBytes
	req.Version, req.IsolationLevel = 11, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return &brokertest.Do[*kmsg.FetchResponse](r.conn, req).Topics[0].Partitions[0]
}

// expect waits until no transaction is open in the topic, and checks its
// committed values. It reads a batch at a time, so no fetch holds both an
// aborted record and its marker.
func (r *fixture) expect(topic string, want ...string) {
	r.t.Helper()
	var got []string
	var offset int64
	brokertest.Eventually(r.t, "the last stable offset reaches the end", func() bool {
		p := r.fetch(topic, offset, 1)
		options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}
		read, next := kgo.ProcessFetchPartition(options, p, kgo.DefaultDecompressor(), nil)
		for _, record := range read.Records {
			got = append(got, string(record.Value))
		}
		offset = next
		return read.Err == nil && offset == p.HighWatermark
	})
	if !slices.Equal(got, want) {
		r.t.Fatalf("the committed records of %s are %q, want %q", topic, got, want)
	}
}

// offset returns the position of the group "g" in the topic "t".
func (r *fixture) offset(stable bool) (int64, error) {
	p := brokertest.Do[*kmsg.OffsetFetchResponse](r.conn, &kmsg.OffsetFetchRequest{
		Version: 7, Group: "g", RequireStable: stable,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
	return p.Offset, kerr.ErrorForCode(p.ErrorCode)
}

func (r *fixture) expectOffset(stable bool, want int64, wantErr error) {
	r.t.Helper()
	if got, err := r.offset(stable); got != want || !errors.Is(err, wantErr) {
		r.t.Errorf("with require_stable %t the offset is %d, %v, want %d, %v", stable, got, err, want, wantErr)
	}
}

func (r *fixture) state(id string) string {
	req := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}
	return brokertest.Do[*kmsg.DescribeTransactionsResponse](r.conn, req).TransactionStates[0].State
}

func (r *fixture) awaitState(id, want string) {
	r.t.Helper()
	brokertest.Eventually(r.t, id+" is "+want, func() bool { return r.state(id) == want })
}

// producer builds requests by hand. Those of its methods that return nothing send them too.
type producer struct {
	*fixture
	protocol
	name      string
	id        int64
	epoch     int16
	sequences map[string]int32
	// leader is where its batches go.
	leader *fixture
}

func initRequest(name string) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{
		Version:                  4,
		TransactionalID:          &name,
		TransactionTimeoutMillis: 600_000,
		ProducerID:               -1,
		ProducerEpoch:            -1,
	}
}

func (r *fixture) producer(name string, p protocol) *producer {
	r.t.Helper()
	resp := r.must(initRequest(name)).(*kmsg.InitProducerIDResponse)
	return &producer{r, p, name, resp.ProducerID, resp.ProducerEpoch, map[string]int32{}, r}
}

func (p *producer) addRequest(topic string) kmsg.Request {
	return &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	}
}

// writeRequest's key is the value up to any "=".
func (p *producer) writeRequest(topic, value string) kmsg.Request {
	key, _, _ := strings.Cut(value, "=")
	batch := recordtest.Build(
		recordtest.Spec{Transactional: true, ProducerID: p.id, Epoch: p.epoch, Sequence: p.sequences[topic]},
		recordtest.Item{Key: []byte(key), Value: []byte(value), Timestamp: time.Now().UnixMilli()},
	)
	return &kmsg.ProduceRequest{
		Version: p.produce, TransactionID: &p.name, Acks: -1,
		Topics: []kmsg.ProduceRequestTopic{
			{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
		},
	}
}

func (p *producer) announceRequest() kmsg.Request {
	return &kmsg.AddOffsetsToTxnRequest{
		Version:         3,
		TransactionalID: p.name,
		ProducerID:      p.id,
		ProducerEpoch:   p.epoch,
		Group:           "g",
	}
}

func (p *producer) offsetRequest(offset int64) kmsg.Request {
	return &kmsg.TxnOffsetCommitRequest{
		Version: p.offsets, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Group: "g", Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}},
		},
	}
}

func (p *producer) endRequest(commit bool) kmsg.Request {
	return &kmsg.EndTxnRequest{
		Version:         p.end,
		TransactionalID: p.name,
		ProducerID:      p.id,
		ProducerEpoch:   p.epoch,
		Commit:          commit,
	}
}

func (p *producer) write(topic, value string) {
	p.t.Helper()
	if p.protocol == classic {
		p.must(p.addRequest(topic))
	}
	p.leader.must(p.writeRequest(topic, value))
	p.sequences[topic]++
}

func (p *producer) sendOffset(offset int64) {
	p.t.Helper()
	if p.protocol == classic {
		p.must(p.announceRequest())
	}
	p.must(p.offsetRequest(offset))
}

func (p *producer) finish(commit bool) {
	p.t.Helper()
	if resp := p.must(p.endRequest(commit)).(*kmsg.EndTxnResponse); p.protocol == v2 {
		p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
		clear(p.sequences)
	}
}

// awaitNotices aborts transactions in the topic until one has been ended by a notice. The first go without, while the
// stream to the leader opens.
func (p *producer) awaitNotices(topic string) {
	p.t.Helper()
	brokertest.Eventually(p.t, "a notice ends a transaction", func() bool {
		p.postgres.Record()
		p.write(topic, "aborted")
		p.finish(false)
		complete := p.state(p.name) == "CompleteAbort"
		p.awaitState(p.name, "CompleteAbort")
		// A decision whose notice has failed is followed by a notification.
		return complete && !slices.ContainsFunc(p.postgres.RoundTrips(), func(sql string) bool {
			return strings.Contains(sql, "pg_notify")
		})
	})
}

// overrun makes the open transactions older than their timeouts.
func (r *fixture) overrun() {
	r.Exec(`UPDATE transactions SET started_at = started_at - interval '601 s'`)
}
