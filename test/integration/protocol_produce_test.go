package integration

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestEveryVersionAndCodecKeepsTheBytes(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	for codec := record.None; codec <= record.Zstd; codec++ {
		tp := createTopic(t, b, codec.String(), 1)
		batch := recordtest.Build(recordtest.Spec{Codec: codec},
			recordtest.Item{Timestamp: 5, Headers: []record.Header{{Key: "null"}, {Key: "empty", Value: []byte{}}}},
			recordtest.Item{Timestamp: -1, Key: []byte{}, Value: []byte{}},
			recordtest.Item{Timestamp: 3, Key: []byte{0xff}, Value: bytes.Repeat([]byte("text "), 2000)})
		var log []byte
		var end int64
		for version := range int16(14) {
			what := fmt.Sprintf("Produce %d with %s", version, codec)
			switch answer := tp.produce(tp.produceRequest(version, batch))[0]; {
			case version < 3:
				expectCode(t, what, answer.ErrorCode, kerr.UnsupportedVersion)
			case version < 7 && codec == record.Zstd:
				expectCode(t, what, answer.ErrorCode, kerr.UnsupportedCompressionType)
			case answer.ErrorCode != 0 || answer.BaseOffset != end || answer.LogAppendTime != -1:
				t.Fatalf("%s: %+v, want offset %d", what, answer, end)
			default:
				stored := slices.Clone(batch)
				stored.Assign(end, 0)
				log, end = append(log, stored...), end+3
			}
		}
		for version := range int16(19) {
			what := fmt.Sprintf("Fetch %d with %s", version, codec)
			switch answer := tp.fetch(tp.fetchRequest(version, 0))[0]; {
			case version < 4:
				expectCode(t, what, answer.ErrorCode, kerr.UnsupportedVersion)
			case !bytes.Equal(answer.RecordBatches, log):
				t.Fatalf("%s: the records differ from those sent (error %d)", what, answer.ErrorCode)
			case answer.HighWatermark != end || answer.LastStableOffset != end || answer.PreferredReadReplica != -1:
				t.Fatalf("%s: the watermarks are %d and %d, want %d", what, answer.HighWatermark,
					answer.LastStableOffset, end)
			}
		}
	}
}

// edited returns a good batch with bytes replaced at position, and its checksum made to fit.
func edited(position int, with ...byte) []byte {
	batch := recordtest.Build(recordtest.Spec{}, recordtest.Item{Key: []byte("k"), Value: []byte("v"), Timestamp: 9})
	copy(batch[position:], with)
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func TestBadBatchTakesNoOffsetsAndSparesOtherPartitions(t *testing.T) {
	t.Parallel()
	tp := createTopic(t, brokertest.Start(t), "strict", 2, "max.message.bytes", "1000", "cleanup.policy", "compact")
	good, badChecksum := edited(0), edited(0)
	badChecksum[len(badChecksum)-2] ^= 1
	keyed := func(spec recordtest.Spec, value string, timestamp int64) []byte {
		return recordtest.Build(spec, recordtest.Item{Key: []byte("k"), Value: []byte(value), Timestamp: timestamp})
	}
	var stored int64
	for name, tc := range map[string]struct {
		batch []byte
		want  *kerr.Error
	}{
		"wrong checksum":   {badChecksum, kerr.CorruptMessage},
		"wrong count":      {edited(60, 2), kerr.InvalidRecord},
		"no records":       {edited(60, 0), kerr.InvalidRecord},
		"wrong last delta": {edited(26, 5), kerr.InvalidRecord},
		"a control batch":  {record.Marker(1, 0, true, 0), kerr.InvalidRecord},
		"two batches":      {slices.Concat(good, good), kerr.InvalidRecord},
		"no batch":         {nil, kerr.InvalidRecord},
		"too large":        {keyed(recordtest.Spec{}, strings.Repeat("x", 1000), 0), kerr.MessageTooLarge},
		"no key":           {recordtest.Values("v"), kerr.InvalidRecord},
		"far in the future": {
			keyed(recordtest.Spec{}, "v", time.Now().Add(48*time.Hour).UnixMilli()), kerr.InvalidTimestamp,
		},
		"negative sequence": {
			keyed(recordtest.Spec{Idempotent: true, ProducerID: 1, Sequence: -1}, "v", 0), kerr.InvalidRecord,
		},
	} {
		answers := tp.produce(tp.produceRequest(usualProduce, tc.batch, good))
		expectCode(t, name, answers[0].ErrorCode, tc.want)
		if answers[0].BaseOffset != -1 || answers[1].ErrorCode != 0 || answers[1].BaseOffset != stored {
			t.Fatalf("%s: the answers are %+v", name, answers)
		}
		stored++
	}
	answers := tp.produce(tp.produceRequest(usualProduce, good, good, good))
	expectCode(t, "a partition that does not exist", answers[2].ErrorCode, kerr.UnknownTopicOrPartition)
	if answers[0].BaseOffset != 0 {
		t.Errorf("refused batches took %d offsets", answers[0].BaseOffset)
	}
}

func TestBrokerSetsTheHeadersTimestamp(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "created", 1)
	tp.store(edited(35, bytes.Repeat([]byte{0xff}, 8)...))
	tp.expect("v")
	if got := tp.offsetAt(7, 0, 9); got.Offset != 0 || got.Timestamp != 9 {
		t.Errorf("a batch sent with no max timestamp is found as %+v", got)
	}

	tp = createTopic(t, b, "appended", 1, "message.timestamp.type", "LogAppendTime")
	before := time.Now().UnixMilli()
	told := tp.produce(tp.produceRequest(usualProduce, edited(0)))[0].LogAppendTime
	stored := record.Batch(tp.fetch(tp.fetchRequest(usualFetch, 0))[0].RecordBatches)
	if told < before || !stored.IsLogAppendTime() || stored.MaxTimestamp() != told || stored.Verify() != nil {
		t.Errorf("the producer was told %d, and the batch says %d", told, stored.MaxTimestamp())
	}
}

func TestAcks(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "acks", 1)
	with := func(acks int16, batch []byte) *kmsg.ProduceRequest {
		req := tp.produceRequest(usualProduce, batch)
		req.Acks = acks
		return req
	}
	tp.conn.Send(with(0, recordtest.Values("none")))
	expectCode(t, "acks=1", tp.produce(with(1, recordtest.Values("one")))[0].ErrorCode, nil)
	expectCode(t, "acks=2", tp.produce(with(2, recordtest.Values("two")))[0].ErrorCode, kerr.InvalidRequiredAcks)

	hasty := b.Dial()
	hasty.Send(with(0, recordtest.Values("hung up")))
	_ = hasty.Close()
	tp.fetch(tp.longPoll(1, 2))
	tp.expect("none", "one", "hung up")

	tp.conn.Send(with(0, edited(60, 2)))
	expectClosed(t, tp.conn)
}

func TestPipelinedRequestsAreReadAheadAndAnsweredInOrder(t *testing.T) {
	t.Parallel()
	b, postgres := startBehindProxy(t)
	tp := createTopic(t, b, "pipelined", 1)
	busy := postgres.HoldStatement("INSERT INTO journal (")
	values := make([]string, 100)
	for i := range values {
		// Large requests are read in another way than small ones, and must still keep their order.
		values[i] = strconv.Itoa(i) + strings.Repeat(" ", i%10/9*200_000)
		tp.conn.Send(tp.produceRequest(usualProduce, recordtest.Values(values[i])))
	}
	latest := tp.offsetsRequest(7, 0, -1)
	tp.conn.Send(latest)
	busy.Await()
	busy.Release()
	for i := range values {
		answer := receive[*kmsg.ProduceResponse](tp, tp.produceRequest(usualProduce)).Topics[0].Partitions[0]
		if answer.ErrorCode != 0 || answer.BaseOffset != int64(i) {
			t.Fatalf("request %d got %+v", i, answer)
		}
	}
	if end := receive[*kmsg.ListOffsetsResponse](tp, latest).Topics[0].Partitions[0].Offset; end != int64(len(values)) {
		t.Errorf("a request behind %d produces saw the log end at %d", len(values), end)
	}
	const commitsSQL = `SELECT greatest(max(commit_number), (SELECT max(commit_number) FROM journal)) FROM sessions`
	if commits := b.Int(commitsSQL); commits >= int64(len(values)) {
		t.Errorf("%d requests took %d commits", len(values), commits)
	}
	tp.expect(values...)
}

func TestIdempotenceOutlastsRestarts(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "once", 1)
	newID := func() int64 {
		resp := brokertest.Do[*kmsg.InitProducerIDResponse](tp.conn,
			&kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
		if resp.ErrorCode != 0 || resp.ProducerEpoch != 0 {
			t.Fatalf("InitProducerId: %+v", resp)
		}
		return resp.ProducerID
	}
	refused := func(what string, batch record.Batch, want *kerr.Error) {
		t.Helper()
		expectCode(t, what, tp.produce(tp.produceRequest(usualProduce, batch))[0].ErrorCode, want)
	}
	id, values := newID(), strings.Split("abcdef", "")
	for i, value := range values {
		tp.store(sequenced(id, 0, int32(i), value))
	}
	for _, end := range []func(*brokertest.Broker){(*brokertest.Broker).Crash, (*brokertest.Broker).Stop} {
		end(b)
		b = b.Restart()
		tp = tp.on(b).served(1)
		for i := 1; i < len(values); i++ {
			if offset := tp.store(sequenced(id, 0, int32(i), values[i])); offset != int64(i) {
				t.Fatalf("the retry of offset %d got %d", i, offset)
			}
		}
		refused("older than the last five", sequenced(id, 0, 0, "a"), kerr.OutOfOrderSequenceNumber)
		refused("a gap", sequenced(id, 0, 7, "h"), kerr.OutOfOrderSequenceNumber)
		if newID() <= id {
			t.Fatal("a producer id was given out again")
		}
	}
	refused("a new epoch that does not start at 0", sequenced(id, 1, 6, "x"), kerr.OutOfOrderSequenceNumber)
	tp.store(sequenced(id, 1, 0, "bumped"))
	refused("an old epoch", sequenced(id, 0, 6, "x"), kerr.InvalidProducerEpoch)
	tp.expect(append(values, "bumped")...)

	empty := &kmsg.InitProducerIDRequest{Version: 1, TransactionalID: new(""), TransactionTimeoutMillis: 1000}
	expectCode(t, "an empty transactional id", brokertest.Do[*kmsg.InitProducerIDResponse](tp.conn, empty).ErrorCode,
		kerr.InvalidRequest)
}
