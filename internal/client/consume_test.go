package client

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
)

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

type valueSink struct{ strings.Builder }

func (s *valueSink) Flush() error { return nil }

func (s *valueSink) Write(_ string, _ int32, _ int64, r record.Entry) error {
	_, err := s.Builder.Write(r.Value)
	return err
}

// interleaved is a log in which capitals are aborted.
func interleaved() (log []byte, aborted []abortedTransaction) {
	from := func(producer int64, values ...string) record.Batch {
		var items []recordtest.Item
		for _, v := range values {
			items = append(items, recordtest.Item{Value: []byte(v)})
		}
		return recordtest.Build(recordtest.Spec{Transactional: true, ProducerID: producer}, items...)
	}
	var offset int64
	for _, b := range []record.Batch{
		from(1, "a", "b"), record.Marker(1, 0, true, 0), // 0-2
		from(1, "C"), from(2, "d"), recordtest.Values("e"), from(1, "F"), // 3-6
		record.Marker(1, 0, false, 0), record.Marker(2, 0, true, 0), // 7-8
		from(1, "g"), from(2, "H"), record.Marker(1, 0, true, 0), record.Marker(2, 0, false, 0), // 9-12
	} {
		b.Assign(offset, 0)
		log, offset = append(log, b...), b.EndOffset()
	}
	return log, []abortedTransaction{{ProducerID: 2, FirstOffset: 10}, {ProducerID: 1, FirstOffset: 3}}
}

// fetchedFrom returns what kgo makes of a fetch's answer.
func fetchedFrom(log []byte, aborted []abortedTransaction) kgo.FetchPartition {
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, IsolationLevel: kgo.ReadCommitted()}
	answer := &kmsg.FetchResponseTopicPartition{RecordBatches: log, AbortedTransactions: aborted}
	fetched, _ := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
	return fetched
}

func TestDeliver(t *testing.T) {
	const none = math.MaxInt64
	log, aborted := interleaved()
	for name, tc := range map[string]struct {
		data              []byte
		aborted           []abortedTransaction
		from, stop, limit int64
		want              string
		next              int64
	}{
		"committed":              {log, aborted, 0, none, none, "abdeg", 13},
		"uncommitted":            {log, nil, 0, none, none, "abCdeFgH", 13},
		"from inside a batch":    {log, aborted, 1, 6, none, "bde", 6},
		"a stop inside a batch":  {log, aborted, 0, 1, none, "a", 1},
		"a limit inside a batch": {log, aborted, 0, none, 1, "a", 1},
		"a last batch truncated": {log[:len(log)-5], aborted, 0, none, none, "abdeg", 12},
	} {
		var sink valueSink
		r := consumer{
			sink:      &sink,
			remaining: tc.limit,
			next:      map[int32]int64{0: tc.from},
			stop:      map[int32]int64{0: tc.stop},
		}
		err := r.deliver(0, fetchedFrom(tc.data, tc.aborted).Records)
		if err != nil || sink.String() != tc.want || r.next[0] != tc.next {
			t.Errorf("%s: got %q up to %d, %v; want %q up to %d", name, sink.String(), r.next[0], err, tc.want, tc.next)
		}
	}
}

func TestDeliverStopsAtDamage(t *testing.T) {
	log, _ := interleaved()
	log[record.HeaderSize+6] ^= 1
	var sink valueSink
	r := consumer{sink: &sink, remaining: 9, next: map[int32]int64{0: 0}, stop: map[int32]int64{0: 9}}
	err := r.copyFetched(t.Context(), []kgo.FetchPartition{fetchedFrom(log, nil)})
	if !errors.Is(err, record.ErrCorrupt) || !strings.Contains(err.Error(), "offset 0") ||
		!strings.Contains(err.Error(), "crc") || sink.Len() > 0 {
		t.Errorf("got %q, %v; want nothing and a wrong CRC at offset 0", sink.String(), err)
	}
}

func TestOneFetchIsNotDecompressedWhole(t *testing.T) {
	const batches, valueBytes = 100, 1 << 20
	batch := must.Get(record.Build(record.Zstd, record.Anonymous(), record.Entry{Value: make([]byte, valueBytes)}))(t)
	var log []byte
	for offset := range int64(batches) {
		batch.Assign(offset, 0)
		log = append(log, batch...)
	}
	answer := &kmsg.FetchResponseTopicPartition{RecordBatches: log}
	d := &decompressor{codecs: kgo.DefaultDecompressor()}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, answer, d, nil)
	if n := len(fetched.Records); fetched.Err != nil || n == 0 || n > decompressBytes/valueBytes+1 || next != int64(n) {
		t.Errorf("got %d records, up to offset %d, and %v", n, next, fetched.Err)
	}
}

func TestAProducersRetryIsExplained(t *testing.T) {
	var log retryLog
	log.Log(kgo.LogLevelDebug, "produced", "to", fmt.Sprintf("t[0{retrying@-1,2(%s)}]", kerr.NotEnoughReplicas))
	must.Equal(t, "cause", "not enough replicas (Kafka error 19)", (*log.cause.Load()).Error())
}

func TestParseBrokers(t *testing.T) {
	got, err := parseBrokers(" a:1, PLAINTEXT://b:2 c,[::1],\r\n")
	if want := "a:1 b:2 c:9092 [::1]:9092"; err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %q, %v; want %s", got, err, want)
	}
	for _, list := range []string{"", "9092", "a:port", "a:70000", "::1", "SSL://a:1", "user:secret@a:1"} {
		if _, err := parseBrokers(list); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want a refusal without a password", list, err)
		}
	}
}
