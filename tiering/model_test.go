package tiering_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

// TestLogMatchesAPlainOneInMemory checks that no budget, route, restart or
// failure of the bucket changes what a reader sees.
func TestLogMatchesAPlainOneInMemory(t *testing.T) {
	f := newFixture(t)
	// rapid takes its seed from a flag, where 0 would mean a random one, and plays three histories from each.
	must.Succeed(t, errors.Join(flag.Set("rapid.checks", "3"), flag.Set("rapid.nofailfile", "true")))
	seeds.RunFrom(t, 1, 1, func(t *testing.T, seed uint64) {
		must.Succeed(t, flag.Set("rapid.seed", fmt.Sprint(seed)))
		f.t = t
		playHistories(f)
	})
}

func playHistories(f *fixture) {
	rapid.Check(f.t, func(t *rapid.T) {
		f.fatalf = t.Fatalf
		m := &simulation{logs: make([]plainLog, rapid.IntRange(1, 3).Draw(t, "partitions"))}
		f.Bucket.Before(m.before.hook)
		f.Bucket.After(m.after.hook)
		m.node = f.lead(len(m.logs), drawSettings(t))
		defer func() { m.node.crash() }()
		t.Repeat(map[string]func(*rapid.T){
			"append": m.append, "append again": m.append, "fetch": m.fetch, "seek": m.seek, "checkpoint": m.checkpoint,
			"restart": m.restart, "crash": m.crash, "fail the bucket": m.failBucket,
		})
		m.expectAll(t)
		m.node = m.node.replace()
		m.expectAll(t)
	})
}

func drawSettings(t *rapid.T) option {
	inline := rapid.SampledFrom([]int64{16 << 20, 0, 512 << 10}).Draw(t, "inline rate")
	disk := rapid.SampledFrom([]int64{1 << 20, 8 << 20, 1 << 30}).Draw(t, "disk")
	cache := rapid.SampledFrom([]int64{64 << 10, 2 << 20, 32 << 20}).Draw(t, "cache")
	return func(s *tiering.Settings) { s.InlineRate, s.DiskBytes, s.CacheBytes = inline, disk, cache }
}

// plainLog is one partition. One producer writes it, so sequences are offsets.
type plainLog struct {
	batches    []record.Batch
	timestamps []int64
}

func (l *plainLog) end() int64 { return int64(len(l.timestamps)) }

// bucketFaults fails some calls to the bucket, and then lets it work.
type bucketFaults struct {
	mu   sync.Mutex
	left map[buckettest.Op][]bool
}

func (b *bucketFaults) set(op buckettest.Op, failures []bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.left == nil {
		b.left = map[buckettest.Op][]bool{}
	}
	b.left[op] = failures
}

func (b *bucketFaults) hook(_ context.Context, call buckettest.Call) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if left := b.left[call.Op]; len(left) > 0 {
		if b.left[call.Op] = left[1:]; left[0] {
			return errInjected
		}
	}
	return nil
}

type simulation struct {
	node          *node
	logs          []plainLog
	before, after bucketFaults
}

func (m *simulation) failBucket(t *rapid.T) {
	when := &m.before
	if rapid.Bool().Draw(t, "after the effect") {
		when = &m.after
	}
	op := rapid.SampledFrom([]buckettest.Op{buckettest.Put, buckettest.Read, buckettest.Delete}).Draw(t, "call")
	when.set(op, append(rapid.SliceOfN(rapid.Bool(), 0, 2).Draw(t, "failures"), true))
}

// persist repeats work for as long as it fails with the test's own fault.
func persist(t *rapid.T, work func() error) {
	err := work()
	for errors.Is(err, errInjected) {
		err = work()
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (m *simulation) drawPartition(t *rapid.T) (int32, *plainLog) {
	index := rapid.IntRange(0, len(m.logs)-1).Draw(t, "partition")
	return int32(index), &m.logs[index]
}

type sentBatch struct {
	index   int32
	batch   record.Batch
	receipt journal.Receipt
}

// send appends batches to the model and the log, without waiting for commits.
func (m *simulation) send(t *rapid.T) []sentBatch {
	sent := make([]sentBatch, rapid.IntRange(1, 5).Draw(t, "batches"))
	for i := range sent {
		index, log := m.drawPartition(t)
		spec := recordtest.Spec{Idempotent: true, ProducerID: 7, Sequence: int32(log.end())}
		size := rapid.SampledFrom([]int{150_000, 0, 20, 3000, 40_000, 400_000}).Draw(t, "value size")
		var items []recordtest.Item
		for _, timestamp := range rapid.SliceOfN(rapid.Int64Range(0, 200), 1, 3).Draw(t, "timestamps") {
			value := bytes.Repeat(fmt.Appendf(nil, "%d/%07d ", index, log.end()), size/10)
			items = append(items, recordtest.Item{Value: value, Timestamp: timestamp})
			log.timestamps = append(log.timestamps, timestamp)
		}
		batch := recordtest.Build(spec, items...)
		class := rapid.SampledFrom([]journal.SizeClass{journal.Small, journal.Large}).Draw(t, "class")
		receipt, err := m.node.partition(index).Append(m.node.ctx(), batch, m.node.request(class), tiering.Unchecked)
		m.node.must(err)
		stored := slices.Clone(batch)
		stored.Assign(int64(spec.Sequence), 0)
		log.batches, sent[i] = append(log.batches, stored), sentBatch{index, batch, receipt}
	}
	m.node.log.Flush()
	return sent
}

// await waits for a batch's commit. The producer's sequence numbers are the offsets that its batches must get.
func (m *simulation) await(t *rapid.T, s sentBatch) {
	m.node.must(s.receipt.Wait(m.node.ctx()))
	if want := int64(s.batch.BaseSequence()); s.receipt.BaseOffset != want {
		t.Fatalf("a batch got offset %d, want %d", s.receipt.BaseOffset, want)
	}
}

func (m *simulation) append(t *rapid.T) {
	for _, s := range m.send(t) {
		m.await(t, s)
	}
}

// crash kills the node with batches in flight, which the producer then sends again.
func (m *simulation) crash(t *rapid.T) {
	sent := m.send(t)
	for _, s := range sent[:rapid.IntRange(0, len(sent)).Draw(t, "awaited")] {
		m.await(t, s)
	}
	m.node = m.node.replace(drawSettings(t))
	for _, s := range sent {
		bounds, err := m.node.partition(s.index).Bounds()
		m.node.must(err)
		if s.receipt.Wait(cancelled()) == nil && bounds.HighWatermark <= s.receipt.BaseOffset {
			t.Fatalf("offset %d was acknowledged, and the log ends at %d", s.receipt.BaseOffset, bounds.HighWatermark)
		}
	}
	for _, s := range sent {
		if offset := m.node.store(s.index, s.batch); offset != int64(s.batch.BaseSequence()) {
			t.Fatalf("a batch sent again got offset %d, want %d", offset, int64(s.batch.BaseSequence()))
		}
	}
}

func (m *simulation) restart(t *rapid.T) {
	persist(t, func() error { return m.node.log.Shutdown(m.node.ctx()) })
	m.node = m.node.replace(drawSettings(t))
}

func (m *simulation) checkpoint(t *rapid.T) {
	for index := range m.logs {
		m.node.partition(int32(index))
	}
	persist(t, func() error { return m.node.log.Checkpoint(m.node.ctx()) })
	for index, log := range m.logs {
		const query = `SELECT tiered_end FROM partitions WHERE topic_id = $1 AND index = $2`
		if tiered := m.node.Int(query, m.node.topic, index); tiered != log.end() {
			t.Fatalf("a checkpoint reached offset %d of %d", tiered, log.end())
		}
	}
	persist(t, m.node.collect)
}

func (m *simulation) fetch(t *rapid.T) {
	index, log := m.drawPartition(t)
	offset := rapid.Int64Range(0, log.end()).Draw(t, "offset")
	m.expectRead(t, index, offset, rapid.SampledFrom([]int{0, 5000, 300_000, 4 << 20}).Draw(t, "max bytes"))
	_, err := m.node.partition(index).Read(m.node.ctx(), tiering.Position{Offset: log.end() + 1}, 1)
	if !errors.Is(err, tiering.ErrOutOfRange) {
		t.Fatalf("a read past the end gave %v", err)
	}
}

// expectRead returns the offset after what it read.
func (m *simulation) expectRead(t *rapid.T, index int32, offset int64, maxBytes int) int64 {
	var got tiering.Batches
	persist(t, func() (err error) {
		got, err = m.node.partition(index).Read(m.node.ctx(), tiering.Position{Offset: offset}, maxBytes)
		return err
	})
	defer got.Release()
	log := &m.logs[index]
	if want := (tiering.Bounds{LastStableOffset: log.end(), HighWatermark: log.end()}); got.Bounds != want {
		t.Fatalf("the bounds are %+v, want %+v", got.Bounds, want)
	}
	wanted := slices.DeleteFunc(slices.Clone(log.batches), func(b record.Batch) bool { return b.EndOffset() <= offset })
	count := 0
	for data := bytes.Join(got.Chunks, nil); len(data) > 0; count++ {
		batch, rest, err := record.Next(data)
		m.node.must(err)
		batch.Assign(batch.BaseOffset(), 0)
		if count == len(wanted) || !bytes.Equal(batch, wanted[count]) {
			t.Fatalf("the batch at offset %d is not the one that was written", offset)
		}
		data, offset = rest, batch.EndOffset()
	}
	if count == 0 && len(wanted) > 0 || count > 1 && got.Size() > maxBytes {
		t.Fatalf("a read of up to %d bytes gave %d batches in %d bytes", maxBytes, count, got.Size())
	}
	return offset
}

func (m *simulation) seek(t *rapid.T) {
	index, log := m.drawPartition(t)
	expect := func(since int64, seek func(p *tiering.Partition) (segment.Stamp, bool, error)) {
		var stamp segment.Stamp
		var found bool
		persist(t, func() (err error) {
			stamp, found, err = seek(m.node.partition(index))
			return err
		})
		want := slices.IndexFunc(log.timestamps, func(timestamp int64) bool { return timestamp >= since })
		if found != (want >= 0) || found && (stamp.Offset != int64(want) || stamp.Timestamp != log.timestamps[want]) {
			t.Fatalf("the first record since %d is %+v (found: %v), want offset %d", since, stamp, found, want)
		}
	}
	since := rapid.Int64Range(0, 201).Draw(t, "since")
	expect(since, func(p *tiering.Partition) (segment.Stamp, bool, error) {
		return p.FirstSince(m.node.ctx(), since, false)
	})
	expect(slices.Max(append([]int64{0}, log.timestamps...)), func(p *tiering.Partition) (segment.Stamp, bool, error) {
		return p.Newest(m.node.ctx(), false)
	})
}

func (m *simulation) expectAll(t *rapid.T) {
	for index, log := range m.logs {
		for offset := int64(0); offset < log.end(); {
			offset = m.expectRead(t, int32(index), offset, 1<<20)
		}
	}
}
