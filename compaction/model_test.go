package compaction_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/compaction"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

const (
	modelSteps      = 150
	modelPartitions = 2
	modelKeys       = 12
	tombstoneLife   = 10 * time.Hour
)

var errInjected = errors.New("injected fault")

// history is all that was ever committed to one partition, and one reader of it.
type history struct {
	topic     string
	partition int32
	compacted bool
	// records are in the order of their offsets.
	records []*kgo.Record
	// mayExpire is the offset below which retention or DeleteRecords may take records.
	mayExpire int64
	// writtenAt holds the model's time for each record.
	writtenAt map[int64]time.Duration
	position  int64
}

// simulation drives a broker and two sessions' jobs through a seeded history. A job may fail at any call to the bucket,
// or have other steps run in its midst.
type simulation struct {
	*fixture
	random    *rand.Rand
	logs      []*history
	workers   [2]*worker
	producers map[string]*kgo.Client
	now       time.Duration
	serial    int
}

func TestReadersSeeOnlyWhatTheModelAllows(t *testing.T) {
	t.Parallel()
	seeds.Run(t, 3, func(t *testing.T, seed uint64) {
		m := newSimulation(t, seed)
		for range modelSteps {
			m.step(0)
		}
		m.finish()
	})
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	m := &simulation{
		fixture:   newFixture(t),
		random:    rand.New(rand.NewPCG(seed, 0)),
		producers: map[string]*kgo.Client{},
	}
	for i := range m.workers {
		// The first makes small segments.
		m.workers[i] = m.newWorker(func(c *compaction.Config) { c.SegmentBytes = int64(600 + i<<20) })
	}
	for _, topic := range [][2]string{{"events", "delete"}, {"table", "compact"}, {"both", "compact,delete"}} {
		m.create(
			topic[0],
			modelPartitions,
			"cleanup.policy="+topic[1],
			"retention.ms=86400000",
			fmt.Sprint(
				"min.cleanable.dirty.ratio=",
				[]float64{0, 0.3}[seed%2],
			),
			fmt.Sprint("delete.retention.ms=", tombstoneLife.Milliseconds()),
		)
		for partition := range int32(modelPartitions) {
			m.logs = append(
				m.logs,
				&history{
					topic:     topic[0],
					partition: partition,
					compacted: topic[1] != "delete",
					writtenAt: map[int64]time.Duration{},
				},
			)
		}
	}
	return m
}

// step takes one step. depth counts the jobs that it interrupts.
func (m *simulation) step(depth int) {
	log := m.logs[m.random.IntN(len(m.logs))]
	switch n := m.random.IntN(100); {
	case n < 25:
		m.writeAll()
	case n < 35:
		m.transact(m.logs[m.random.IntN(len(m.logs)/modelPartitions)*modelPartitions])
	case n < 38:
		m.deleteSome(log)
	case n < 46:
		d := time.Duration(1+m.random.IntN(6)) * time.Hour
		m.pass(d)
		m.now += d
	case n < 48 && depth == 0:
		m.checkpoint() // A crash in the midst of one would leave an orphan, which stays for days.
		m.restart()
	case n < 75 && depth < len(m.workers):
		m.runJob(depth)
	default:
		m.readSome(log)
	}
}

func (m *simulation) pairs() (pairs []string) {
	for range 1 + m.random.IntN(5) {
		m.serial++
		pair := fmt.Sprint("k", m.random.IntN(modelKeys))
		if m.random.IntN(4) > 0 {
			pair += fmt.Sprint("=", m.serial)
		}
		pairs = append(pairs, pair)
	}
	return pairs
}

func (m *simulation) commit(log *history, records ...*kgo.Record) {
	for _, r := range records {
		log.records, log.writtenAt[r.Offset] = append(log.records, r), m.now
	}
}

// writeAll writes to one partition of a topic, or to all, which makes a pack. Early in the history, the records are old
// enough for retention.
func (m *simulation) writeAll() {
	logs := m.logs[m.random.IntN(len(m.logs)/modelPartitions)*modelPartitions:][:1+m.random.IntN(modelPartitions)]
	at := time.Now()
	expired := m.serial < 60
	if expired {
		at = at.Add(-48 * time.Hour)
	}
	var batches []record.Batch
	for _, log := range logs {
		list := entries(at, m.pairs()...)
		end := fetch(m.conn, log.topic, log.partition, m.logStart(log.topic, log.partition), 1).HighWatermark
		for i, e := range list {
			m.commit(log, &kgo.Record{Offset: end + int64(i), Key: e.Key, Value: e.Value})
		}
		if expired && log.topic != "table" {
			log.mayExpire = end + int64(len(list))
		}
		batches = append(
			batches,
			must.Get(record.Build(record.Codec(m.random.IntN(3)), record.Anonymous(), list...))(m.t),
		)
	}
	m.produce(logs[0].topic, batches...)
	m.checkpoint()
}

// transact runs a job while the transaction is open.
func (m *simulation) transact(log *history) {
	if m.producers[log.topic] == nil {
		m.producers[log.topic] = m.transactor(log.topic)
	}
	records := m.transaction(m.producers[log.topic], log.topic, m.pairs()...)
	m.checkpoint()
	if m.random.IntN(2) == 0 {
		m.run(m.Rewrite)
	}
	commit := m.random.IntN(2) == 0
	if m.end(m.producers[log.topic], log.topic, kgo.TransactionEndTry(commit)); commit {
		m.commit(log, records...)
	}
}

func (m *simulation) deleteSome(log *history) {
	if log.topic != "table" && len(log.records) > 0 {
		offset := log.records[m.random.IntN(len(log.records)/2+1)].Offset
		log.mayExpire = max(log.mayExpire, offset)
		if got := must.Get(m.deleteRecords(log.topic, log.partition, offset))(m.t); got < offset {
			m.t.Fatalf("%s-%d starts at %d after a deletion up to %d", log.topic, log.partition, got, offset)
		}
	}
}

// runJob pauses the job at one of its calls to the bucket, which may then fail.
func (m *simulation) runJob(depth int) {
	w := m.workers[depth]
	job := []func(context.Context) error{w.Expire, w.Merge, w.Compact, w.Rewrite, w.Collect}[m.random.IntN(5)]
	pauseAt, fail := int32(1+m.random.IntN(12)), m.random.IntN(3) == 0
	var calls atomic.Int32
	paused, resume, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	w.calls.Before(func(context.Context, buckettest.Call) error {
		if calls.Add(1) != pauseAt {
			return nil
		}
		close(paused)
		if <-resume; fail {
			return errInjected
		}
		return nil
	})
	m.Exec(`WITH unclaimed AS (UPDATE garbage SET claimed_until = now()) UPDATE claims SET not_before = '-infinity'`)
	var running sync.WaitGroup
	running.Go(func() { done <- job(m.t.Context()) })
	defer running.Wait()
	goOn := sync.OnceFunc(func() { close(resume) })
	defer goOn()

	var err error
	select {
	case err = <-done:
	case <-paused:
		for range 3 {
			m.step(depth + 1)
		}
		goOn()
		err = <-done
	}
	if err != nil && !errors.Is(err, errInjected) {
		m.t.Fatal(err)
	}
	m.checkRows()
}

// readSome moves the partition's reader on by a few fetches, or starts it again.
func (m *simulation) readSome(log *history) {
	for range 1 + m.random.IntN(6) {
		if m.fetchNext(log, int32(1+m.random.IntN(500))) {
			log.position = 0
			return
		}
	}
}

// fetchNext holds one fetch to the model, and reports whether it was at the end.
func (m *simulation) fetchNext(log *history, maxBytes int32) (atEnd bool) {
	start := m.logStart(log.topic, log.partition)
	log.position = max(log.position, start)
	m.mustNotExpire(log, start)
	p := fetch(m.conn, log.topic, log.partition, log.position, maxBytes)
	if errors.Is(kerr.ErrorForCode(p.ErrorCode), kerr.OffsetOutOfRange) &&
		m.logStart(log.topic, log.partition) > log.position {
		return false
	}
	got, next, err := decode(p, log.position)
	if err != nil || next == log.position && next < p.LastStableOffset {
		m.t.Fatalf(
			"the reader of %s-%d is stuck at %d of %d: %v",
			log.topic,
			log.partition,
			next,
			p.LastStableOffset,
			err,
		)
	}
	for i, r := range log.records {
		switch {
		case r.Offset < log.position || r.Offset >= next:
		case len(got) > 0 && got[0].Offset <= r.Offset:
			must.Equal(m.t, "a record of "+log.topic, show(r), show(got[0]))
			got = got[1:]
		case !m.mayBeGone(log, i):
			m.t.Fatalf("%s-%d has lost %s", log.topic, log.partition, show(r))
		}
	}
	if len(got) > 0 {
		m.t.Fatalf("%s-%d holds %s, which was never committed", log.topic, log.partition, show(got[0]))
	}
	log.position = next
	return next == p.LastStableOffset
}

func (m *simulation) mustNotExpire(log *history, start int64) {
	for i, r := range log.records {
		if log.mayExpire <= r.Offset && r.Offset < start && !m.mayBeGone(log, i) {
			m.t.Fatalf("%s-%d starts at %d, past %s", log.topic, log.partition, start, show(r))
		}
	}
}

func (m *simulation) mayBeGone(log *history, i int) bool {
	r := log.records[i]
	for _, later := range log.records[i+1:] {
		if string(later.Key) == string(r.Key) {
			return log.compacted
		}
	}
	return log.compacted && r.Value == nil && m.now-log.writtenAt[r.Offset] >= tombstoneLife
}

// finish lets the jobs catch up. Each table must then hold the last value of each key and nothing else, and the bucket
// only what is in use.
func (m *simulation) finish() {
	m.Exec(`UPDATE topics SET overrides = overrides || '{"min.cleanable.dirty.ratio": "0"}'`)
	m.checkpoint()
	for range 3 {
		m.pass(tombstoneLife)
		m.now += tombstoneLife
		m.Exec(`UPDATE garbage SET claimed_until = now()`)
		m.run(m.Expire, m.Rewrite, m.Collect)
	}
	m.restart()
	for _, log := range m.logs {
		for log.position = 0; !m.fetchNext(log, 1<<20); {
			continue
		}
		start, want := m.logStart(log.topic, log.partition), []string(nil)
		end := fetch(m.conn, log.topic, log.partition, start, 1).HighWatermark
		for i, r := range log.records {
			if r.Offset >= start && (!m.mayBeGone(log, i) || r.Offset == end-1) {
				want = append(want, show(r))
			}
		}
		must.Equal(m.t, fmt.Sprint(log.topic, "-", log.partition), want, m.read(log.topic, log.partition))
	}
	m.checkRows()
	m.checkInventory()
	must.Equal(m.t, "unused bytes", 0, m.unusedBytes())
	stored := len(m.keys("packs/")) + len(m.keys("segments/"))
	must.Equal(m.t, "objects", 2*int(m.Int(`SELECT count(*) FROM objects`)), stored)
}
