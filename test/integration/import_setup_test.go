package integration

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/catalog"
)

// The tests of import play the command's part, with batches that they make as a Kafka broker would have stored them.

const (
	importedName = "copy"
	sourceEpoch  = 7
	// longAgo is the timestamp of the source's records.
	longAgo = 1_000_000
)

var kafkaSource = importapi.Source{ClusterID: "kafka", TopicID: [16]byte{1}}

func withoutInline(c *broker.Config) { c.Log.InlineRate = 0 }

// sourceTopic takes settings as names and values in turn.
func sourceTopic(partitions int32, settings ...string) importapi.BeginTopic {
	t := importapi.BeginTopic{
		Topic: importedName, Source: kafkaSource, Partitions: partitions, LeaderEpoch: sourceEpoch,
	}
	for pair := range slices.Chunk(settings, 2) {
		t.Configs = append(t.Configs, importapi.Config{Name: pair[0], Value: pair[1]})
	}
	return t
}

// untilAnswered repeats a request about one topic for as long as its error is retriable.
func untilAnswered(t testing.TB, conn *brokertest.Conn, req kmsg.Request) (answer importapi.Topic) {
	t.Helper()
	brokertest.Eventually(t, "the request is answered", func() bool {
		resp := brokertest.Do[*importapi.TopicsResponse](conn, req)
		if answer = (importapi.Topic{ErrorCode: resp.ErrorCode}); resp.ErrorCode == 0 {
			answer = resp.Topics[0]
		}
		return !kerr.IsRetriable(kerr.ErrorForCode(answer.ErrorCode))
	})
	return answer
}

func tryBegin(t testing.TB, conn *brokertest.Conn, source importapi.BeginTopic) importapi.Topic {
	t.Helper()
	return untilAnswered(t, conn, &importapi.BeginRequest{Topics: []importapi.BeginTopic{source}})
}

func beginImport(t *testing.T, b *brokertest.Broker, source importapi.BeginTopic) topic {
	t.Helper()
	conn := b.Dial()
	begun := tryBegin(t, conn, source)
	expectCode(t, "begin: "+begun.ErrorMessage, begun.ErrorCode, nil)
	must.Equal(t, "the state", importapi.Importing, begun.State)
	return topic{t, conn, source.Topic, begun.TopicID}.served(source.Partitions)
}

func (tp topic) describeImport() importapi.Topic {
	tp.t.Helper()
	return untilAnswered(tp.t, tp.conn, &importapi.DescribeRequest{Topics: []string{tp.name}})
}

func (tp topic) promoteRequest(ends ...int64) *importapi.PromoteRequest {
	return &importapi.PromoteRequest{Topics: []importapi.PromoteTopic{{Topic: tp.name, TopicID: tp.id, Ends: ends}}}
}

func (tp topic) promote(ends ...int64) {
	tp.t.Helper()
	promoted := untilAnswered(tp.t, tp.conn, tp.promoteRequest(ends...))
	expectCode(tp.t, "promote: "+promoted.ErrorMessage, promoted.ErrorCode, nil)
	must.Equal(tp.t, "the state", importapi.Promoted, promoted.State)
	must.Equal(tp.t, "the promoted ends", ends, promoted.Ends)
	tp.served(int32(len(ends)))
}

// rangeOf returns the range of partition 0 that ends with the batches.
func rangeOf(from int64, batches ...record.Batch) importapi.AppendPartition {
	end := batches[len(batches)-1].EndOffset()
	return importapi.AppendPartition{From: from, End: end, Batches: slices.Concat(batches...)}
}

func (tp topic) appendRequest(r importapi.AppendPartition) *importapi.AppendRequest {
	return &importapi.AppendRequest{Topics: []importapi.AppendTopic{
		{TopicID: tp.id, Partitions: []importapi.AppendPartition{r}},
	}}
}

func (tp topic) tryAppend(r importapi.AppendPartition) importapi.AppendedPartition {
	tp.t.Helper()
	return brokertest.Do[*importapi.AppendResponse](tp.conn, tp.appendRequest(r)).Topics[0].Partitions[0]
}

// refusalOf repeats an append for as long as its error is retriable.
func (tp topic) refusalOf(r importapi.AppendPartition) (answer importapi.AppendedPartition) {
	tp.t.Helper()
	brokertest.Eventually(tp.t, "the append is answered", func() bool {
		answer = tp.tryAppend(r)
		return !kerr.IsRetriable(kerr.ErrorForCode(answer.ErrorCode))
	})
	return answer
}

// copyRange appends as the command does: after a retriable error, it goes on from where the log ends.
func (tp topic) copyRange(r importapi.AppendPartition) {
	tp.t.Helper()
	first := true
	brokertest.Eventually(tp.t, "the range is stored", func() bool {
		answer := tp.tryAppend(r)
		resumes := !first && answer.ErrorCode == importapi.ErrWrongEnd.Code
		if first = false; !resumes && !kerr.IsRetriable(kerr.ErrorForCode(answer.ErrorCode)) {
			expectCode(tp.t, "append: "+answer.ErrorMessage, answer.ErrorCode, nil)
			return true
		}
		for r.From = max(r.From, answer.End); len(r.Batches) > 0 && record.Batch(r.Batches).BaseOffset() < r.From; {
			r.Batches = r.Batches[record.Batch(r.Batches).Size():]
		}
		return false
	})
}

func (tp topic) copyBatches(from int64, batches ...record.Batch) {
	tp.t.Helper()
	tp.copyRange(rangeOf(from, batches...))
}

// storeOwn produces a batch to partition 0, and retries as a client does.
func (tp topic) storeOwn(batch record.Batch) (offset int64) {
	tp.t.Helper()
	brokertest.Eventually(tp.t, "the batch is stored", func() bool {
		answer := tp.produce(tp.produceRequest(usualProduce, batch))[0]
		if offset = answer.BaseOffset; kerr.IsRetriable(kerr.ErrorForCode(answer.ErrorCode)) {
			return false
		}
		expectCode(tp.t, "produce", answer.ErrorCode, nil)
		return true
	})
	return offset
}

// at places a batch in the source's log.
func at(offset int64, batch record.Batch) record.Batch {
	batch.Assign(offset, sourceEpoch)
	return batch
}

// keyed returns a batch with a record for each "key=value", or for a "key" alone a tombstone.
func keyed(spec recordtest.Spec, pairs ...string) record.Batch {
	var items []recordtest.Item
	for _, pair := range pairs {
		item := recordtest.Item{Key: []byte(pair), Timestamp: longAgo}
		if key, value, found := strings.Cut(pair, "="); found {
			item.Key, item.Value = []byte(key), []byte(value)
		}
		items = append(items, item)
	}
	return recordtest.Build(spec, items...)
}

func batchOf(pairs ...string) record.Batch { return keyed(recordtest.Spec{}, pairs...) }

func transactional(producer int64, pairs ...string) record.Batch {
	return keyed(recordtest.Spec{Transactional: true, ProducerID: producer}, pairs...)
}

func commitOf(producer int64) record.Batch { return record.Marker(producer, 0, true, longAgo) }
func abortOf(producer int64) record.Batch  { return record.Marker(producer, 0, false, longAgo) }

// resealed gives a batch that a test has edited its length and CRC.
func resealed(batch record.Batch) record.Batch {
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// emptied returns the header that Kafka's compaction keeps of a batch whose records have all gone.
func emptied(batch record.Batch) record.Batch {
	batch = slices.Clone(batch[:record.HeaderSize])
	binary.BigEndian.PutUint32(batch[57:], 0)
	return resealed(batch)
}

// withDeleteHorizon returns a marker as Kafka's compaction rewrites it. The batch's base timestamp is then the time at
// which it may go, and the record's difference from that takes more bytes.
func withDeleteHorizon(marker record.Batch) record.Batch {
	const horizon, flag = 1 << 40, 0x40
	body := append(binary.AppendVarint([]byte{0}, longAgo-horizon), marker[record.HeaderSize+3:]...)
	marker = append(binary.AppendVarint(slices.Clone(marker[:record.HeaderSize]), int64(len(body))), body...)
	marker[22] |= flag
	binary.BigEndian.PutUint64(marker[27:], horizon)
	return resealed(marker)
}

// fetchFrom repeats a fetch of partition 0 until it succeeds.
func (tp topic) fetchFrom(offset int64, isolation int8) (answer kmsg.FetchResponseTopicPartition) {
	tp.t.Helper()
	req := tp.fetchRequest(usualFetch, offset)
	req.IsolationLevel = isolation
	brokertest.Eventually(tp.t, "the fetch succeeds", func() bool {
		answer = tp.fetch(req)[0]
		return !kerr.IsRetriable(kerr.ErrorForCode(answer.ErrorCode))
	})
	expectCode(tp.t, "fetch", answer.ErrorCode, nil)
	return answer
}

// eachFetch reads partition 0 as a consumer does, which moves on only by the batches that it is given.
func (tp topic) eachFetch(offset int64, isolation int8, use func(kmsg.FetchResponseTopicPartition)) {
	tp.t.Helper()
	brokertest.Eventually(tp.t, "the consumer reaches the end", func() bool {
		for {
			answer := tp.fetchFrom(offset, isolation)
			use(answer)
			for batch := range record.Batches(answer.RecordBatches) {
				offset = batch.EndOffset()
			}
			end := [...]int64{answer.HighWatermark, answer.LastStableOffset}[isolation]
			if offset >= end || len(answer.RecordBatches) == 0 {
				return offset >= end
			}
		}
	})
}

// expectBytes checks that partition 0 holds exactly the batches from offset on.
func (tp topic) expectBytes(offset int64, want ...record.Batch) {
	tp.t.Helper()
	var got []byte
	tp.eachFetch(offset, 0, func(p kmsg.FetchResponseTopicPartition) { got = append(got, p.RecordBatches...) })
	if !bytes.Equal(got, slices.Concat(want...)) {
		var bases []int64
		for batch := range record.Batches(got) {
			bases = append(bases, batch.BaseOffset())
		}
		tp.t.Fatalf("from offset %d there are batches at %v, which are not the source's", offset, bases)
	}
}

// committed returns what a read_committed consumer sees of partition 0 from offset on, as "offset:value".
func (tp topic) committed(offset int64) string {
	tp.t.Helper()
	var seen []string
	tp.eachFetch(offset, 1, func(answer kmsg.FetchResponseTopicPartition) {
		var filter record.AbortFilter
		for _, a := range answer.AbortedTransactions {
			filter.Add(a.ProducerID, a.FirstOffset)
		}
		for batch := range record.Batches(answer.RecordBatches) {
			if !must.Get(filter.Hides(batch))(tp.t) {
				must.Succeed(tp.t, batch.Each(func(r record.Record) bool {
					seen = append(seen, fmt.Sprintf("%d:%s", r.Offset, r.Value))
					return true
				}))
			}
		}
	})
	return strings.Join(seen, " ")
}

// mishaps each replace a broker by one that must know the same, from the journal, a checkpoint or the bucket alone.
var mishaps = map[string]func(*testing.T, *brokertest.Broker) *brokertest.Broker{
	"nothing":    func(_ *testing.T, b *brokertest.Broker) *brokertest.Broker { return b },
	"takeover":   func(_ *testing.T, b *brokertest.Broker) *brokertest.Broker { b.Crash(); return b.Restart() },
	"checkpoint": func(_ *testing.T, b *brokertest.Broker) *brokertest.Broker { b.Stop(); return b.Restart() },
	"restore":    func(t *testing.T, b *brokertest.Broker) *brokertest.Broker { b.Stop(); return restored(t, b) },
}

// restored returns a broker on a new database, which has been restored from the bucket of one that has ended.
func restored(t *testing.T, lost *brokertest.Broker) *brokertest.Broker {
	t.Helper()
	successor := lost.OnEmptyDatabase()
	for _, p := range must.Get(restore.Run(t.Context(), successor.PostgresURL, successor.Bucket))(t).Partitions {
		if len(p.Gaps) > 0 {
			t.Fatalf("the restore reports the loss of %v", p.Gaps)
		}
	}
	return successor.Start()
}

// afterEachMishap runs test once for each. It is given a broker, and a function that moves a topic to its successor.
func afterEachMishap(t *testing.T, test func(t *testing.T, b *brokertest.Broker, mishap func(topic) topic)) {
	t.Parallel()
	for name, replace := range mishaps {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t)
			test(t, b, func(tp topic) topic {
				b = replace(t, b)
				return tp.on(b).served(1)
			})
		})
	}
}

// saveCatalog puts the catalog of a crashed broker's database in the bucket, without a checkpoint.
func saveCatalog(t *testing.T, b *brokertest.Broker) {
	t.Helper()
	store := must.Get(metadata.Open(t.Context(), b.PostgresURL))(t)
	defer store.Close()
	marker := must.Get(binding.Bind(t.Context(), store.Identity, b.Bucket))(t)
	checker := must.Get(binding.NewChecker(t.Context(), binding.Config{
		Marker: marker, Bucket: b.Bucket, Serials: store.BucketSerials, Identity: store.Identity,
	}))(t)
	config := catalog.Config{Catalogs: store.Catalogs, Garbage: store.Garbage, Bucket: b.Bucket, Binding: checker}
	must.Succeed(t, catalog.NewWriter(config).Save(t.Context()))
}
