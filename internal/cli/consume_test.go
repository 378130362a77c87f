package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

// writerFunc is an output that a test controls.
type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func (term terminal) committed(group string) (offsets []int64) {
	term.t.Helper()
	for _, progress := range decoded[client.Group](term, "group describe "+group).Offsets {
		offsets = append(offsets, *progress.Committed)
	}
	return offsets
}

func TestConsumeStopsAlthoughTheLastOffsetsAreAborted(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.pipe("shown", "produce ledger --create")
	begin := func(id string) *kgo.Client {
		producer := term.broker.Client(kgo.TransactionalID(id), kgo.DefaultProduceTopic("ledger"))
		must.Succeed(t, producer.BeginTransaction())
		must.Succeed(t, producer.ProduceSync(t.Context(), kgo.StringRecord(id)).FirstErr())
		return producer
	}
	// The abort's marker lies beyond the open transaction's first record, where a consumer cannot see it.
	aborted := begin("aborted")
	begin("open")
	must.Succeed(t, aborted.EndTransaction(t.Context(), kgo.TryAbort))
	brokertest.Eventually(t, "the last stable offset passes the aborted record", func() bool {
		term.prints("consume ledger", "shown")
		term.do("consume ledger --group g")
		return term.committed("g")[0] == 2
	})
}

func TestAGroupCommitsOnlyWhatWasPrinted(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create work -p 2")
	term.pipe("a\nb\nc\n", "produce work -p 0")
	full := errors.New("the disk is full")
	err := term.run(
		t.Context(),
		"consume work --group g",
		nil,
		writerFunc(func([]byte) (int, error) { return 0, full }),
	)
	if !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	same(t, "offsets after a failed write", term.committed("g"), []int64{0, 0})
	term.prints("consume work --group g --limit 1", "a")
	same(t, "offsets after one record", term.committed("g"), []int64{1, 0})
}

func TestAGroupKeepsThePlaceWhereItBegan(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.pipe("old", "produce work --create")
	follower := term.start("consume work --group g --from end")
	brokertest.Eventually(t, "the first commit", func() bool {
		got, _ := term.try("", "group describe g --json")
		return strings.Contains(got, `"committed_offset": 1`)
	})
	follower.interrupt()
	term.prints("group list", "GROUP TYPE STATE g classic Empty")
	term.pipe("new", "produce work")
	term.prints("consume work --group g", "new")
}

func TestAMemberWithoutPartitionsHasNothingToWaitFor(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create work -p 1")
	// The range assignor serves a member with an instance id first.
	term.broker.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("work"), kgo.Balancers(kgo.RangeBalancer()),
		kgo.InstanceID("first"), kgo.ClientID("a"))
	term.awaitShares("g", "work", 1)
	term.prints("consume work --group g", "")

	term.broker.Client(kgo.ConsumerGroup("sticky"), kgo.ConsumeTopics("work"))
	term.awaitShares("sticky", "work", 1)
	term.fails("", "consume work --group sticky", "another protocol or assignor")
}

func TestAMemberTakesOnAddedPartitions(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create work -p 1")
	follower := term.start("consume work --group g --follow")
	term.awaitShares("g", "work", 1)
	term.do("topic alter work -p 2")
	term.pipe("added", "produce work -p 1")
	brokertest.Eventually(t, "the record", func() bool { return len(follower.words()) == 1 })
}

func TestAReaderThatRetentionOvertakesGoesOn(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	const count = 30 // A megabyte each, so that the reader cannot have fetched the last ones when it prints the first.
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, "%s %d\n", strings.Repeat("x", 900_000), i)
	}
	term.pipe(lines.String(), "produce long --create")
	deleteAllButOne := sync.OnceFunc(func() {
		var starts kadm.Offsets
		starts.AddOffset("long", 0, count-1, -1)
		must.Succeed(t, must.Get(kadm.NewClient(term.broker.Client()).DeleteRecords(t.Context(), starts))(t).Error())
	})
	var output, remarks strings.Builder
	stdout := writerFunc(func(p []byte) (int, error) { deleteAllButOne(); return output.Write(p) })
	must.Succeed(
		t,
		runInParallel(t.Context(), []string{"consume", "long", "-b", term.broker.Addr}, nil, stdout, &remarks),
	)
	mentions(t, remarks.String(), `to 28 of "long" partition 0 have been deleted; going on from 29`)
	if !strings.HasSuffix(output.String(), " 29\n") {
		t.Error("the last record is missing")
	}
}

func TestRecordsThatExpandGreatlyAllArrive(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create zeros -p 3")
	lines := strings.Repeat(strings.Repeat("0", 100_000)+"\n", 1000)
	term.pipe(lines, "produce zeros --compression zstd")
	var printed int
	count := writerFunc(func(p []byte) (int, error) { printed += len(p); return len(p), nil })
	must.Succeed(t, term.run(t.Context(), "consume zeros", nil, count))
	same(t, "bytes", printed, len(lines))
}

func TestTimestampsInOtherUnitsArePrintedExactly(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create odd --config message.timestamp.after.max.ms=9223372036854775807")
	const now = 1772353800000
	want := []int64{now, -1, 0, now / 1000, 9_300_000_000_000, now * 1000, now*1_000_000 + 123, 1 << 62, math.MaxInt64}
	writer := term.broker.Client()
	for _, timestamp := range want {
		batch := must.Get(record.Build(record.Zstd, record.Anonymous(), record.Entry{Timestamp: timestamp}))(t)
		topic := kmsg.ProduceRequestTopic{Topic: "odd"}
		topic.Partitions = []kmsg.ProduceRequestTopicPartition{{Records: batch}}
		topic.TopicID = must.Get(kadm.NewClient(writer).ListTopics(t.Context(), "odd"))(t)["odd"].ID
		request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic}}
		brokertest.Eventually(t, "the record is stored", func() bool {
			return must.Get(request.RequestWith(t.Context(), writer))(t).Topics[0].Partitions[0].ErrorCode == 0
		})
	}
	var got []int64
	for line := range strings.Lines(term.do("consume odd --json")) {
		var printed struct{ Timestamp int64 }
		must.Succeed(t, json.Unmarshal([]byte(line), &printed))
		got = append(got, printed.Timestamp)
	}
	same(t, "timestamps", got, want)
}
