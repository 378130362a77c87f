package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// fetchWait is the Java consumer's default.
const fetchWait = 500 * time.Millisecond

// consumer is one client. It reads every Consumers-th partition, without a group.
type consumer struct {
	*run
	client     *kgo.Client
	partitions map[int32]*reading
	tally
}

// reading is a consumer's place in a partition.
type reading struct {
	verifier
	position int64
}

func newConsumer(r *run, index int, ours map[uint64]bool) (*consumer, error) {
	c := &consumer{run: r, partitions: map[int32]*reading{}}
	for p := int32(index); int(p) < len(r.spans); p += int32(r.Consumers) {
		from := r.spans[p].End
		if r.Producers == 0 {
			from = r.spans[p].Start
		}
		c.partitions[p] = &reading{verifier{partition: p, whole: from == 0, ours: ours}, from}
	}
	var err error
	c.client, err = r.connect(
		kgo.FetchMaxWait(fetchWait), kgo.KeepControlRecords(), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	return c, err
}

// assign starts the fetching, which must not begin before the clock does.
func (c *consumer) assign() {
	offsets := map[int32]kgo.Offset{}
	for partition, place := range c.partitions {
		offsets[partition] = kgo.NoResetOffset().At(place.position)
	}
	c.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{c.Topic: offsets})
}

// follow reads until ctx ends.
func (c *consumer) follow(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := c.poll(ctx); err != nil {
			return err
		}
	}
	return nil
}

// readTo reads until ctx ends or each partition has reached its end.
func (c *consumer) readTo(ctx context.Context, ends []int64) error {
	c.awaited.Add(1)
	defer c.awaited.Add(-1)
	for partition, place := range c.partitions {
		for place.position < ends[partition] && ctx.Err() == nil {
			if err := c.poll(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *consumer) poll(ctx context.Context) (err error) {
	fetches := c.client.PollFetches(ctx)
	now := c.elapsed()
	c.mu.Lock()
	defer c.mu.Unlock()
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		switch {
		case err != nil:
		case fetched.Err == nil:
			err = c.take(c.partitions[fetched.Partition], fetched.Records, now)
		case ctx.Err() == nil:
			err = fmt.Errorf("fetch from partition %d: %w", fetched.Partition, fetched.Err)
		}
	})
	return err
}

func (c *consumer) take(place *reading, records []*kgo.Record, now time.Duration) error {
	for _, record := range records {
		place.position = record.Offset + 1
		if record.Attrs.IsControl() {
			continue
		}
		if c.Producers == 0 && c.Records > 0 && c.taken.Add(1) > c.Records {
			c.stop()
			return nil
		}
		s, stamped, err := place.check(record.Offset, record.Value)
		if err != nil {
			return err
		}
		c.records++
		c.bytes += int64(len(record.Key) + len(record.Value))
		c.last = now
		if due := time.Duration(s.due); !stamped {
			c.unverified++
		} else if due >= c.Warmup && place.ours[s.producer] {
			c.latencies.add(now - due)
		}
	}
	return nil
}
