package compaction_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/compaction"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// fixture is a real broker whose own jobs never run, and jobs that the test runs.
type fixture struct {
	*brokertest.Broker
	*worker
	t     *testing.T
	conn  *brokertest.Conn
	admin *kadm.Client
	db    *pgxpool.Pool
	// callsSeen counts the calls that expectRequests has checked.
	callsSeen int
}

// worker is the jobs of a session that leads nothing. Its bucket counts and faults their calls alone.
type worker struct {
	// Rewrite is Compact and then Merge.
	Expire, Compact, Merge, Rewrite, Collect, SweepOrphans compaction.Step

	session *metadata.Session
	stores  metadata.Stores
	calls   *buckettest.Faulty
}

func newFixture(t *testing.T, tune ...func(*compaction.Config)) *fixture {
	t.Helper()
	t.Parallel()
	r := startFixture(t, func(c *broker.Config) { c.CompactionInterval, c.GCGrace = time.Hour, 0 })
	r.worker = r.newWorker(tune...)
	return r
}

func startFixture(t *testing.T, option brokertest.Option) *fixture {
	r := &fixture{t: t}
	r.attach(brokertest.Start(t, func(c *broker.Config) { c.Log.CheckpointInterval = 10 * time.Millisecond }, option))
	r.db = must.Get(pgxpool.New(t.Context(), r.PostgresURL))(t)
	t.Cleanup(r.db.Close)
	return r
}

// Exec and Int keep their connection, as these tests call them all the time.
func (r *fixture) Exec(sql string, args ...any) {
	r.t.Helper()
	must.Get(r.db.Exec(r.t.Context(), sql, args...))(r.t)
}

func (r *fixture) Int(sql string, args ...any) (n int64) {
	r.t.Helper()
	must.Get(0, r.db.QueryRow(r.t.Context(), sql, args...).Scan(&n))(r.t)
	return n
}

func (r *fixture) attach(b *brokertest.Broker) {
	r.Broker, r.conn, r.admin = b, b.Dial(), kadm.NewClient(b.Client())
}

// restart leaves the broker with no hot copy and no cache.
func (r *fixture) restart() {
	r.Crash()
	r.attach(r.Restart())
}

func (r *fixture) newWorker(tune ...func(*compaction.Config)) *worker {
	t := r.t
	store := must.Get(metadata.Open(t.Context(), r.PostgresURL))(t)
	t.Cleanup(store.Close)
	session := must.Get(store.OpenSession(t.Context(), metadata.Registration{Place: "jobs", Lease: time.Hour}))(t)
	t.Cleanup(session.Disconnect)
	marker := must.Get(binding.Bind(t.Context(), store.Identity, r.Bucket))(t)
	w, scratch := &worker{session: session, stores: store.Stores, calls: buckettest.Wrap(r.Bucket)}, t.TempDir()
	config := compaction.Config{
		Stores: store.Stores, Bucket: w.calls, Keys: segment.NewKeys(session.ID()),
		Logger:  slog.New(slog.NewTextHandler(t.Output(), nil)),
		Scratch: func() (*os.File, error) { return os.CreateTemp(scratch, "") }, Busy: func() bool { return false },
		CheckBinding: func(ctx context.Context) error { return marker.Check(ctx, w.calls) }, Interval: time.Minute,
		Metrics: metrics.New().Background, KeyBytes: 1 << 20,
	}
	for _, change := range tune {
		change(&config)
	}
	steps := compaction.New(config).Steps
	w.Expire = steps["retention"][0]
	w.Compact, w.Merge = steps["compaction"][0], steps["compaction"][1]
	w.Rewrite = func(ctx context.Context) error { return errors.Join(w.Compact(ctx), w.Merge(ctx)) }
	w.Collect, w.SweepOrphans = steps["garbage collection"][0], steps["orphan sweep"][0]
	return w
}

// run runs jobs in turn, with no pause between one run of a job and the next.
func (r *fixture) run(jobs ...func(context.Context) error) {
	r.t.Helper()
	for _, job := range jobs {
		r.Exec(`UPDATE claims SET not_before = '-infinity'`)
		if err := job(r.t.Context()); err != nil {
			r.t.Fatal(err)
		}
	}
}

// pass makes what the jobs have recorded older by d.
func (r *fixture) pass(d time.Duration) {
	r.Exec(`
WITH a AS (UPDATE segments SET written_at = written_at - $1::interval,
                               first_written_at = first_written_at - $1::interval),
     b AS (UPDATE objects SET created_at = created_at - $1::interval, written_at = written_at - $1::interval,
                              postponed_until = postponed_until - $1::interval,
                              unused_since = unused_since - $1::interval, merge_at = 'epoch'),
     c AS (UPDATE cleanings SET cleaned_at = cleaned_at - $1::interval),
     d AS (UPDATE topics SET deleted_at = deleted_at - $1::interval WHERE deleted_at IS NOT NULL)
UPDATE surveys SET due_at = due_at - $1::interval`, d)
}

// endWindow lets so much time pass that all that was just written lies in one merge window, which has ended and is too
// long to wait for another.
func (r *fixture) endWindow() {
	const window = 64 * time.Hour
	r.pass(window + time.Duration(time.Now().UnixNano())%window)
}

// create takes settings as name=value.
func (r *fixture) create(topic string, partitions int32, settings ...string) {
	r.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	must.Get(r.admin.CreateTopic(r.t.Context(), partitions, -1, configs, topic))(r.t)
}

// entries takes key=value, or a bare key for a tombstone.
func entries(at time.Time, pairs ...string) (list []record.Entry) {
	for _, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		e := record.Entry{Key: []byte(key), Timestamp: at.UnixMilli()}
		if hasValue {
			e.Value = []byte(value)
		}
		list = append(list, e)
	}
	return list
}

// produce sends one batch to each of the topic's first partitions in one request, so that one checkpoint takes them
// all.
func (r *fixture) produce(topic string, batches ...record.Batch) {
	r.t.Helper()
	req := &kmsg.ProduceRequest{
		Version:       9,
		Acks:          -1,
		TimeoutMillis: 30_000,
		Topics:        []kmsg.ProduceRequestTopic{{Topic: topic}},
	}
	for i, batch := range batches {
		req.Topics[0].Partitions = append(
			req.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: batch},
		)
	}
	for _, p := range brokertest.Do[*kmsg.ProduceResponse](r.conn, req).Topics[0].Partitions {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			r.t.Fatal(err)
		}
	}
}

func (r *fixture) batch(at time.Time, pairs ...string) record.Batch {
	return must.Get(record.Build(record.None, record.Anonymous(), entries(at, pairs...)...))(r.t)
}

// write adds a segment of one batch to partition 0.
func (r *fixture) write(topic string, pairs ...string) {
	r.t.Helper()
	r.produce(topic, r.batch(time.Now(), pairs...))
	r.checkpoint()
}

// checkpoint waits until all that was acknowledged is in the bucket.
func (r *fixture) checkpoint() {
	r.t.Helper()
	brokertest.Eventually(r.t, "the journal is empty", func() bool {
		return r.Int(`SELECT count(*) FROM journal`) == 0
	})
}

// transaction writes records to partition 0 and leaves the transaction open.
func (r *fixture) transaction(client *kgo.Client, topic string, pairs ...string) (records []*kgo.Record) {
	r.t.Helper()
	for _, e := range entries(time.Now(), pairs...) {
		records = append(records, &kgo.Record{Topic: topic, Key: e.Key, Value: e.Value})
	}
	if err := errors.Join(client.BeginTransaction(),
		client.ProduceSync(r.t.Context(), records...).FirstErr()); err != nil {
		r.t.Fatal(err)
	}
	return records
}

func (r *fixture) transactor(id string) *kgo.Client {
	return r.Client(kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
}

// end ends the only open transaction of the topic, and waits for its marker.
func (r *fixture) end(client *kgo.Client, topic string, how kgo.TransactionEndTry) {
	r.t.Helper()
	if err := client.EndTransaction(r.t.Context(), how); err != nil {
		r.t.Fatal(err)
	}
	brokertest.Eventually(r.t, "the marker is written", func() bool {
		p := fetch(r.conn, topic, 0, r.logStart(topic, 0), 1)
		return p.ErrorCode == 0 && p.LastStableOffset == p.HighWatermark
	})
}

func (r *fixture) logStart(topic string, partition int32) int64 {
	r.t.Helper()
	start, _ := must.Get(r.admin.ListStartOffsets(r.t.Context(), topic))(r.t).Lookup(topic, partition)
	return must.Get(start.Offset, start.Err)(r.t)
}

func (r *fixture) deleteRecords(topic string, partition int32, offset int64) (int64, error) {
	resp := brokertest.Do[*kmsg.DeleteRecordsResponse](
		r.conn,
		&kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{
			{
				Topic:      topic,
				Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}},
			},
		}},
	)
	p := resp.Topics[0].Partitions[0]
	return p.LowWatermark, kerr.ErrorForCode(p.ErrorCode)
}

// fetch reads committed records.
func fetch(
	conn *brokertest.Conn,
	topic string,
	partition int32,
	offset int64,
	maxBytes int32,
) *kmsg.FetchResponseTopicPartition {
	req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, maxBytes
	req.Version, req.IsolationLevel = 11, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return &brokertest.Do[*kmsg.FetchResponse](conn, req).Topics[0].Partitions[0]
}

// decode has franz-go drop aborted records and markers, as any consumer does.
func decode(p *kmsg.FetchResponseTopicPartition, offset int64) (records []*kgo.Record, next int64, err error) {
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}
	got, next := kgo.ProcessFetchPartition(options, p, kgo.DefaultDecompressor(), nil)
	return got.Records, next, got.Err
}

func show(r *kgo.Record) string {
	if r.Value == nil {
		return fmt.Sprintf("%d:%s", r.Offset, r.Key)
	}
	return fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value)
}

// read returns a partition's committed records as offset:key=value. It fails unless each fetch brings the reader nearer
// to the end.
func (r *fixture) read(topic string, partition int32) (shown []string) {
	r.t.Helper()
	for offset := r.logStart(topic, partition); ; {
		p := fetch(r.conn, topic, partition, offset, 1<<20)
		records, next, err := decode(p, offset)
		if err == nil && offset == p.LastStableOffset {
			return shown
		}
		if err != nil || next <= offset {
			r.t.Fatalf("a reader of %s-%d is stuck at %d of %d: %v", topic, partition, offset, p.LastStableOffset, err)
		}
		for _, got := range records {
			shown = append(shown, show(got))
		}
		offset = next
	}
}

// expect reads partition 0 from the bucket.
func (r *fixture) expect(topic string, want ...string) {
	r.t.Helper()
	r.restart()
	must.Equal(r.t, "the records of "+topic, want, r.read(topic, 0))
	r.checkRows()
}

func (r *fixture) keys(folder string) (keys []string) {
	for object, err := range r.Bucket.List(r.t.Context(), folder, "") {
		keys = append(keys, must.Get(object.Key, err)(r.t))
	}
	return keys
}

func (r *fixture) bucketHolds(text string) bool {
	for _, key := range append(r.keys(segment.PacksFolder), r.keys(segment.SegmentsFolder)...) {
		data, err := r.Bucket.Get(r.t.Context(), key)
		// A broker's own jobs may have deleted it since.
		if !errors.Is(err, bucket.ErrNotFound) && strings.Contains(string(must.Get(data, err)(r.t)), text) {
			return true
		}
	}
	return false
}

func (r *fixture) put(key string, data []byte) {
	must.Get(0, r.Bucket.Put(r.t.Context(), key, bucket.BytesBody(data)))(r.t)
}

// checkRows holds the rows to what readers and a restore assume of them.
func (r *fixture) checkRows() {
	r.t.Helper()
	for what, sql := range map[string]string{
		"gaps, overlaps or falling ceilings": `
SELECT count(*) FROM (SELECT *, lag(end_offset) OVER w AS end_before, lag(timestamp_ceiling) OVER w AS ceiling_before
                        FROM segments WINDOW w AS (PARTITION BY partition_id ORDER BY end_offset)) s
 WHERE end_before <> base_offset OR timestamp_ceiling < greatest(ceiling_before, max_timestamp)`,
		"logs that their segments do not cover": `
SELECT count(*) FROM partitions p,
       LATERAL (SELECT min(base_offset) low, max(end_offset) high FROM segments WHERE partition_id = p.id) s
 WHERE log_start < tiered_end AND (low <= log_start AND high = tiered_end) IS NOT TRUE`,
		"objects without segments": `SELECT count(*) FROM objects WHERE key NOT IN (SELECT object_key FROM segments)`,
		"garbage in use": `
SELECT count(*) FROM garbage JOIN objects ON garbage.key IN (objects.key, index_key)`,
	} {
		must.Equal(r.t, what, 0, r.Int(sql))
	}
}

// indexes returns the indexes of the first topic's partition 0.
func (r *fixture) indexes() (indexes []*segment.Index) {
	ctx := r.t.Context()
	for _, row := range must.Get(r.stores.Segments.SegmentsFrom(ctx, 1, 0, 1000))(r.t) {
		x, _, err := segment.DecodeIndex(
			must.Get(r.Bucket.Get(ctx, segment.IndexKey(row.ObjectKey)))(r.t)[row.IndexPosition:],
		)
		indexes = append(indexes, must.Get(x, err)(r.t))
	}
	return indexes
}
