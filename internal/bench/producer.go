package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/internal/client"
)

const (
	// shortestSleep is the least pause. At high rates, the records that fall due within it are sent together.
	shortestSleep = 200 * time.Microsecond
	// longestSleep bounds how late a slow producer notices the end of the run.
	longestSleep = 100 * time.Millisecond
	// maxSlots bounds the memory that tiny records take beside their bytes.
	maxSlots = 1 << 20
)

// slot is a record that is sent again and again, so that sending allocates nothing. Only the stamp at the end of its
// random bytes changes. The number of slots limits the records in flight.
type slot struct {
	record   kgo.Record
	noise    uint32
	due      time.Duration
	answered func(*kgo.Record, error)
}

// producer is one client. Of the run's records it sends every Producers-th, to each partition in turn.
type producer struct {
	*run
	index  int64
	id     uint64
	client *kgo.Client
	// spare holds the slots that can be sent. Only the sending goroutine uses it, and refills it from free.
	spare    []*slot
	sent     int64
	returned wake.Signal

	// The tally's lock also guards free and ends.
	tally
	free []*slot
	// ends holds the offset after the last acknowledged record of each partition.
	ends []int64
}

func newProducer(ctx context.Context, r *run, index int, id uint64) (*producer, error) {
	codec, err := record.ParseCodec(r.Compression)
	if err != nil {
		return nil, err
	}
	p := &producer{run: r, index: int64(index), id: id, returned: wake.NewSignal(), ends: make([]int64, len(r.spans))}
	p.fillSlots()
	p.client, err = r.connect(
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(r.Linger),
		kgo.ProducerBatchMaxBytes(int32(r.BatchBytes)), kgo.ProducerBatchCompression(client.Codecs[codec]),
		kgo.MaxBufferedRecords(math.MaxInt32), // The number of slots is the bound.
		kgo.StopProducerOnDataLossDetected())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	if _, _, err := p.client.ProducerID(ctx); err != nil {
		p.client.Close()
		return nil, fmt.Errorf("get a producer id: %w", err)
	}
	return p, nil
}

func (p *producer) fillSlots() {
	count := min(p.InFlightBytes/p.RecordBytes, maxSlots)
	if p.Records > 0 {
		count = min(count, p.Records)
	}
	if p.Rate > 0 && p.Duration > 0 {
		count = int64(min(float64(count), float64(p.Rate)*p.Duration.Seconds()))
	}
	slots := make([]slot, max(count/int64(p.Producers), 1))
	noise := make([]byte, int64(len(slots))*p.RecordBytes)
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], p.id)
	_, _ = rand.NewChaCha8(seed).Read(noise)
	for i := range slots {
		s := &slots[i]
		s.record.Value = noise[int64(i)*p.RecordBytes:][:p.RecordBytes]
		s.noise = noiseChecksum(s.record.Value)
		s.answered = func(_ *kgo.Record, err error) { p.answer(s, err) }
		p.spare = append(p.spare, s)
	}
}

// send produces until the run reaches a limit or stop ends. It then waits for the answers, unless ctx ends.
func (p *producer) send(ctx, stop context.Context) error {
	alarm, err := newAlarm()
	if err != nil {
		return err
	}
	defer alarm.close()
	for stop.Err() == nil {
		number := p.sent*int64(p.Producers) + p.index
		now := p.elapsed()
		due := now
		if p.Rate > 0 {
			// The schedule never slips, so a stall counts against every record that it holds up.
			due = time.Duration(number/p.Rate)*time.Second + time.Duration(number%p.Rate*int64(time.Second)/p.Rate)
		}
		switch {
		case p.Records > 0 && number >= p.Records, p.Duration > 0 && due >= p.Duration:
			return p.client.Flush(ctx)
		case due > now:
			if err := alarm.sleep(min(max(due-now, shortestSleep), longestSleep)); err != nil {
				return err
			}
		case len(p.spare) == 0:
			p.reclaimSlots(stop)
		default:
			p.sendOne(due)
		}
	}
	return p.client.Flush(ctx)
}

func (p *producer) sendOne(due time.Duration) {
	s := p.spare[len(p.spare)-1]
	p.spare = p.spare[:len(p.spare)-1]
	partitions := int64(len(p.spans))
	partition := int32((p.sent + p.index) % partitions)
	s.due = due
	s.record = kgo.Record{Topic: p.Topic, Partition: partition, Value: s.record.Value, Timestamp: p.began.Add(due)}
	next := stamp{producer: p.id, sequence: p.sent / partitions, due: int64(due), partition: partition}
	next.put(s.record.Value, s.noise)
	p.sent++
	p.awaited.Add(1)
	p.client.Produce(context.Background(), &s.record, s.answered)
}

// reclaimSlots takes back the slots that have been answered, or waits until there may be some.
func (p *producer) reclaimSlots(stop context.Context) {
	p.mu.Lock()
	p.spare, p.free = p.free, p.spare
	p.mu.Unlock()
	if len(p.spare) == 0 {
		select {
		case <-p.returned:
		case <-stop.Done():
		}
	}
}

func (p *producer) answer(s *slot, err error) {
	if err != nil {
		p.fail(fmt.Errorf("produce to partition %d: %w", s.record.Partition, err))
		return
	}
	now := p.elapsed()
	p.awaited.Add(-1)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.records++
	p.bytes += p.RecordBytes
	p.last = now
	if s.due >= p.Warmup {
		p.latencies.add(now - s.due)
	}
	p.ends[s.record.Partition] = s.record.Offset + 1
	if p.free = append(p.free, s); len(p.free) == 1 {
		p.returned.Notify()
	}
}

// sentTo returns how many records the finished producer gave a partition.
func (p *producer) sentTo(partition int32) int64 {
	partitions := int64(len(p.spans))
	first := (int64(partition) - p.index%partitions + partitions) % partitions
	return (p.sent - first + partitions - 1) / partitions
}
