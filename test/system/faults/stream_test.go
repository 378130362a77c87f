//go:build integration

package faults

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/system/faults/history"
)

const (
	streamTopic      = "stream"
	streamPartitions = 6

	smallRecord = 100
	// largeRecord is more than the inline budget can ever hold, so such a record goes through the bucket.
	largeRecord = 270 << 10
)

// stream is the workload of one plain topic: producers on both journal routes, with and without idempotence, a consumer
// at the tail, others that replay, and a group that commits.
type stream struct {
	testCluster *testCluster
	history     history.History
	// acknowledged, tailed, reread and committed hold each partition's end as those clients know it.
	acknowledged, tailed, reread, committed frontier

	producers            []*kgo.Client
	pipelined            *pipelinedProducer
	stopRereading        func()
	stopSending, stopAll context.CancelFunc
	sending, running     sync.WaitGroup
}

type frontier struct {
	mu   sync.Mutex
	ends [streamPartitions]int64
}

func (f *frontier) raise(partition int32, end int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ends[partition] = max(f.ends[partition], end)
}

func (f *frontier) get() [streamPartitions]int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ends
}

// covers reports whether the frontier has reached the given end of every partition.
func (f *frontier) covers(ends [streamPartitions]int64) bool {
	for partition, end := range f.get() {
		if end < ends[partition] {
			return false
		}
	}
	return true
}

func startStream(r *testCluster) workload {
	r.nodes[0].CreateTopic(streamTopic, streamPartitions)
	s := &stream{testCluster: r, stopRereading: func() {}}
	var all, sending context.Context
	all, s.stopAll = context.WithCancel(context.Background())
	sending, s.stopSending = context.WithCancel(all)
	r.t.Cleanup(s.stop)

	s.startProducer(sending, "light-a", smallRecord, 60*time.Millisecond)
	s.startProducer(sending, "light-b", smallRecord, 110*time.Millisecond)
	s.startProducer(sending, "heavy", largeRecord, cmp.Or(r.setup.heavyInterval, 900*time.Millisecond))
	s.pipelined = &pipelinedProducer{stream: s}
	s.sending.Go(func() { s.pipelined.run(sending) })
	s.running.Go(func() { s.tail(all) })
	s.running.Go(func() { s.replay(all) })
	s.running.Go(func() { s.lookUp(all) })
	for _, name := range []string{"member-a", "member-b"} {
		s.running.Go(func() { s.consumeInGroup(all, name) })
	}
	return s
}

func (s *stream) stop() {
	s.stopAll()
	s.stopRereading()
	s.sending.Wait()
	for _, producer := range s.producers {
		producer.Close()
	}
	s.running.Wait()
}

// A record's key is its id, and its value is the key repeated.
func newRecord(id history.ID, partition int32, size int) *kgo.Record {
	key := fmt.Appendf(nil, "%s %d", id.Producer, id.Serial)
	return &kgo.Record{Topic: streamTopic, Partition: partition, Key: key, Value: bytes.Repeat(key, size/len(key))}
}

func (s *stream) entryOf(record *kgo.Record) history.Entry {
	e := history.Entry{Place: history.Place{Partition: record.Partition, Offset: record.Offset}}
	_, err := fmt.Sscan(string(record.Key), &e.Producer, &e.Serial)
	if err != nil || len(record.Value) == 0 ||
		!bytes.Equal(record.Value, bytes.Repeat(record.Key, len(record.Value)/len(record.Key))) {
		s.history.Complain("the record at %v is garbled", e.Place)
	}
	return e
}

func (s *stream) startProducer(ctx context.Context, name string, size int, interval time.Duration) {
	client := s.testCluster.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.StopProducerOnDataLossDetected())
	s.producers = append(s.producers, client)
	s.sending.Go(func() {
		for serial := 0; wake.Sleep(ctx, interval); serial++ {
			if client.BufferedProduceBytes() > 1<<20 {
				continue
			}
			id, partition := history.ID{Producer: name, Serial: serial}, int32(serial%streamPartitions)
			s.history.Sent(id, partition)
			client.Produce(
				context.WithoutCancel(ctx),
				newRecord(id, partition, size),
				func(record *kgo.Record, err error) {
					switch {
					case err == nil:
						s.acknowledge(id, history.Place{Partition: partition, Offset: record.Offset})
					case !errors.Is(err, kgo.ErrClientClosed):
						s.history.Complain("%v was refused: %v", id, err)
					}
				},
			)
		}
	})
}

func (s *stream) acknowledge(id history.ID, at history.Place) {
	s.history.Acknowledged(history.Entry{ID: id, Place: at})
	s.acknowledged.raise(at.Partition, at.Offset+1)
}

// poll returns the next records, and complains of an error that says that records are gone.
func (s *stream) poll(ctx context.Context, client *kgo.Client, reader string) []*kgo.Record {
	fetches := client.PollFetches(ctx)
	fetches.EachError(func(_ string, partition int32, err error) {
		_, lost := errors.AsType[*kgo.ErrDataLoss](err)
		// A member that is thrown out of its group joins again.
		_, rejoins := errors.AsType[*kgo.ErrGroupSession](err)
		if code, refused := errors.AsType[*kerr.Error](err); lost || refused && !code.Retriable && !rejoins {
			s.history.Complain("%s on partition %d: %v", reader, partition, err)
		}
	})
	return fetches.Records()
}

// read consumes from the places on, until ctx ends or visit returns false.
func (s *stream) read(ctx context.Context, reader string, from []history.Place, visit func(history.Entry) bool) {
	offsets, readings := map[int32]kgo.Offset{}, map[int32]*history.Reading{}
	for _, place := range from {
		offsets[place.Partition], readings[place.Partition] = kgo.NewOffset().
			At(place.Offset),
			s.history.BeginReading(reader, place)
	}
	client := s.testCluster.newClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{streamTopic: offsets}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchMaxWait(500*time.Millisecond))
	defer client.Close()
	for ctx.Err() == nil {
		for _, record := range s.poll(ctx, client, reader) {
			e := s.entryOf(record)
			if readings[e.Partition].Saw(e); !visit(e) {
				return
			}
		}
	}
}

func beginnings() []history.Place {
	places := make([]history.Place, streamPartitions)
	for i := range places {
		places[i].Partition = int32(i)
	}
	return places
}

func (s *stream) tail(ctx context.Context) {
	s.read(ctx, "the tail consumer", beginnings(), func(e history.Entry) bool {
		s.tailed.raise(e.Partition, e.Offset+1)
		return true
	})
}

// replay keeps starting new clients at old offsets, which are mostly in the bucket.
func (s *stream) replay(ctx context.Context) {
	for wake.Sleep(ctx, time.Second) {
		partition := rand.Int32N(streamPartitions)
		if end := s.acknowledged.get()[partition]; end > 0 {
			from := history.Place{Partition: partition, Offset: rand.Int64N(end)}
			s.read(ctx, "a replay", []history.Place{from},
				func(e history.Entry) bool { return e.Offset+1 < min(end, from.Offset+40) })
		}
	}
}

// startRereading has a new consumer read on from where the last such consumer stopped. After a fault, it shows that the
// leaders of the moment can serve what earlier leaders acknowledged, which the tail consumer has had from those.
func (s *stream) startRereading(until [streamPartitions]int64) {
	s.stopRereading()
	ctx, stop := context.WithCancel(context.Background())
	s.stopRereading = stop
	from := beginnings()
	for partition, end := range s.reread.get() {
		from[partition].Offset = end
		until[partition]++
	}
	s.running.Go(func() {
		s.read(ctx, "the consumer after a fault", from, func(e history.Entry) bool {
			s.reread.raise(e.Partition, e.Offset+1)
			return !s.reread.covers(until)
		})
	})
}

// lookUp keeps asking where the log ends and where the group is.
func (s *stream) lookUp(ctx context.Context) {
	admin := kadm.NewClient(s.testCluster.newClient())
	defer admin.Close()
	for wake.Sleep(ctx, 500*time.Millisecond) {
		// Requests may fail because of the faults. What matters is that the answers which do come are right.
		_, _ = s.findEnds(ctx, admin)
		_ = s.findGroupOffsets(ctx, admin)
	}
}

func (s *stream) findEnds(ctx context.Context, admin *kadm.Client) (total int64, err error) {
	began := s.history.Now()
	ends, err := admin.ListEndOffsets(ctx, streamTopic)
	ends.Each(func(end kadm.ListedOffset) {
		if end.Err == nil {
			s.history.FoundEnd(history.Place{Partition: end.Partition, Offset: end.Offset}, began)
			total += end.Offset
		}
	})
	return total, errors.Join(err, ends.Error())
}

func (s *stream) mark() func() error {
	// A record that is acknowledged by now may have been written before the fault healed, so only later ones show
	// progress.
	before, bursts := s.acknowledged.get(), s.pipelined.begun.Load()
	s.startRereading(before)
	return func() error {
		if s.pipelined.lastAcknowledged.Load() <= bursts {
			return errors.New("the pipelined producer is stuck")
		}
		frontiers := map[string]*frontier{
			"producers": &s.acknowledged, "tail consumer": &s.tailed, "group": &s.committed,
			"consumer after the fault": &s.reread,
		}
		for who, f := range frontiers {
			for partition, end := range f.get() {
				if end <= before[partition] {
					return fmt.Errorf("the %s did not pass offset %d of partition %d", who, before[partition],
						partition)
				}
			}
		}
		return nil
	}
}

func (s *stream) finish() {
	t := s.testCluster.t
	s.stopSending()
	s.sending.Wait()
	for _, producer := range s.producers {
		if err := producer.Flush(harness.Context(t)); err != nil {
			t.Fatalf("a producer still has %d records to send: %v", producer.BufferedProduceRecords(), err)
		}
	}
	harness.Eventually(t, "the consumers to reach the end", func() bool {
		end := s.acknowledged.get()
		return s.tailed.covers(end) && s.committed.covers(end) || len(s.violations()) > 0
	})
	s.stop()

	// The final log comes from brokers that have nothing but Postgres and the bucket.
	for _, n := range s.testCluster.nodes {
		n.Kill()
	}
	for _, n := range s.testCluster.nodes {
		n.Launch()
	}
	s.testCluster.awaitWhole()
	admin := kadm.NewClient(s.testCluster.newClient())
	defer admin.Close()
	var total int64
	s.testCluster.await("the ends of the log and the group's offsets", func() bool {
		var err error
		total, err = s.findEnds(harness.Context(t), admin)
		return err == nil && s.findGroupOffsets(harness.Context(t), admin) == nil
	})
	var log []history.Entry
	s.read(harness.Context(t), "the last consumer", beginnings(), func(e history.Entry) bool {
		log = append(log, e)
		return int64(len(log)) < total
	})
	if int64(len(log)) < total {
		t.Errorf("the last consumer read only %d of %d records in %v, so the rest will seem lost",
			len(log), total, harness.Timeout)
	}
	s.history.Finish(log)
	t.Log(s.history.String())
}

func (s *stream) violations() []history.Violation { return s.history.Check() }
