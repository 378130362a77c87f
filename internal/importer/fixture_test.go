package importer

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

var compacted = map[string]string{"cleanup.policy": "compact"}

// fixture is a fake Kafka, and a real broker to import into.
type fixture struct {
	t            *testing.T
	kafka        *fakeKafka
	broker       *brokertest.Broker
	source, here *client.Client

	mu    sync.Mutex
	notes []string
}

func newFixture(t *testing.T, options ...brokertest.Option) *fixture {
	t.Parallel()
	f := &fixture{t: t, kafka: startFakeKafka(t), broker: brokertest.Start(t, options...)}
	f.source, f.here = connect(t, f.kafka.addr.String()), connect(t, f.broker.Addr)
	return f
}

func connect(t *testing.T, addr string) *client.Client {
	c := must.Get(client.Connect(t.Context(), client.Config{Brokers: addr, Timeout: must.Timeout}))(t)
	t.Cleanup(c.Close)
	return c
}

func (f *fixture) create(name string, partitions int, settings map[string]string) (logs []*fakeLog) {
	f.kafka.change(func() { logs = f.kafka.create(name, partitions, settings) })
	return logs
}

func (f *fixture) add(log *fakeLog, batches ...record.Batch) {
	f.kafka.change(func() { log.add(batches...) })
}

// importer returns a new one, which knows nothing of those before it.
func (f *fixture) importer(topics ...string) *Importer {
	return f.importerWith(Options{Topics: must.Get(Select(topics, nil))(f.t)})
}

func (f *fixture) importerWith(options Options) *Importer {
	options.Timeout = must.Timeout
	options.Notify = func(note string) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.notes = append(f.notes, note)
	}
	im := must.Get(New(f.source, f.here, options))(f.t)
	f.t.Cleanup(im.Close)
	return im
}

func ignoreProgress(Progress) {}

func (f *fixture) copyOnce(topics ...string) error {
	_, err := f.importer(topics...).Start(f.t.Context(), StartOptions{Once: true, Progress: ignoreProgress})
	return err
}

// follow runs an importer until stop is called, or the test ends.
func (f *fixture) follow() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	im, done := f.importer(), make(chan error)
	go func() {
		_, err := im.Start(ctx, StartOptions{Progress: ignoreProgress})
		done <- err
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			f.t.Errorf("the importer ended with: %v", err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) promote(topics ...string) ([]Promotion, error) {
	return f.importer(topics...).Promote(f.t.Context(), 0, ignoreProgress)
}

func (f *fixture) status(topic string) TopicStatus {
	return must.Get(f.importer(topic).Status(f.t.Context(), 0))(f.t).Topics[0]
}

func (f *fixture) verify(topic string) Verification {
	return must.Get(f.importer(topic).Verify(f.t.Context(), 0, ignoreProgress))(f.t)[0]
}

func (f *fixture) noted(part string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.notes, func(note string) bool { return strings.Contains(note, part) })
}

// span returns what a partition holds here, which is nothing if it does not exist.
func (f *fixture) span(topic string, partition int32) client.Span {
	p := model.TopicPartition{Topic: topic, Partition: partition}
	held, _ := f.here.TrySpans(f.t.Context(), must.Get(f.here.Layout(f.t.Context()))(f.t), []model.TopicPartition{p})
	return held[p]
}

func (f *fixture) awaitSpan(topic string, partition int32, start, end int64) {
	f.t.Helper()
	must.Eventually(f.t, fmt.Sprintf("%s/%d holds [%d, %d)", topic, partition, start, end), func() bool {
		return f.span(topic, partition) == client.Span{Start: start, End: end}
	})
}

// requireCopy fails unless a partition here has the log's start, end and bytes.
func (f *fixture) requireCopy(topic string, partition int32, log *fakeLog) {
	f.t.Helper()
	var span client.Span
	var want, got []record.Batch
	f.kafka.change(func() {
		span = client.Span{Start: log.start, End: log.end}
		want = slices.DeleteFunc(slices.Clone(log.batches),
			func(b record.Batch) bool { return b.EndOffset() <= log.start })
	})
	f.awaitSpan(topic, partition, span.Start, span.End)
	link := must.Get(f.here.NewLink())(f.t)
	defer link.Close()
	r := &reader{
		TopicPartition: model.TopicPartition{Topic: topic, Partition: partition},
		cluster:        f.here, link: link, maxBytes: readBytes, blame: atVarve,
		fetched: func(context.Context, int, int64) error { return nil },
	}
	for r.seek(span.Start, span.End); must.Get(r.peek(f.t.Context()))(f.t).Batch != nil; r.pop() {
		got = append(got, r.batches[0].Batch)
	}
	if !slices.EqualFunc(want, got, slices.Equal) {
		f.t.Fatalf("%s/%d has %d batches that are not the source's %d", topic, partition, len(got), len(want))
	}
}

func (f *fixture) settings(topic string) map[string]string {
	all, _, err := f.here.SettingsOf(f.t.Context(), []string{topic})
	must.Succeed(f.t, err)
	own := map[string]string{}
	for _, s := range all[topic] {
		if !s.Default {
			own[s.Name] = s.Value
		}
	}
	return own
}

// keyed returns a batch of KEY=VALUE records. A key alone is a tombstone.
func keyed(pairs ...string) record.Batch {
	var items []recordtest.Item
	for _, pair := range pairs {
		item := recordtest.Item{Timestamp: time.Now().UnixMilli()}
		key, value, has := strings.Cut(pair, "=")
		if item.Key = []byte(key); has {
			item.Value = []byte(value)
		}
		items = append(items, item)
	}
	return recordtest.Build(recordtest.Spec{}, items...)
}

func transactional(producer int64, key string) record.Batch {
	item := recordtest.Item{Key: []byte(key), Value: []byte("v"), Timestamp: time.Now().UnixMilli()}
	return recordtest.Build(recordtest.Spec{ProducerID: producer, Transactional: true}, item)
}

// emptied returns a batch as Kafka's compaction leaves the last one of a producer: a header without records.
func emptied(batch record.Batch) record.Batch {
	const lengthAt, crcAt, countAt = 8, 17, 57
	header := batch[:record.HeaderSize]
	binary.BigEndian.PutUint32(header[lengthAt:], record.HeaderSize-lengthAt-4)
	binary.BigEndian.PutUint32(header[countAt:], 0)
	binary.BigEndian.PutUint32(header[crcAt:], crc32.Checksum(header[crcAt+4:], crc32.MakeTable(crc32.Castagnoli)))
	return header
}

func requireText(t *testing.T, what string, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Fatalf("%s: got %v, want %q in it", what, got, part)
		}
	}
}

// startVarveSource puts a real broker in the place of the fake Kafka.
func startVarveSource(f *fixture) *brokertest.Broker {
	other := brokertest.Start(f.t)
	f.source = connect(f.t, other.Addr)
	return other
}
