package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/record"
)

const (
	// roundBytes is how much is sent before more is taken from the source. Twice that is held.
	roundBytes = 4 << 20
	// linger is how long a round waits for more input.
	linger = 5 * time.Millisecond
	// recordOverhead is at least the size of a record's encoding, less its key, value and headers.
	recordOverhead = 32
)

// noPartition marks a record that leaves the choice of its partition to the producer.
const noPartition = -1

// Place is where a record is in its source: a line, or an offset in a partition.
type Place struct {
	Partition int32
	Number    int64
}

// Input is a record to produce.
type Input struct {
	record.Entry
	// Partition is the one that the record belongs in, or negative if the source does not say.
	Partition int32
	Place     Place
}

// Source yields the records to produce, then io.EOF.
type Source interface {
	Read() (Input, error)
	// Describe words a place for a message, as in "line 7". It may be called during Read.
	Describe(Place) string
}

// ProduceOptions say where records go.
type ProduceOptions struct {
	Topic string
	// Partition takes every record. If it is nil, a record goes to the partition that its source names, or
	// else to the one that its key chooses in the Java client.
	Partition *int
	// Repartition ignores the partitions that the source names.
	Repartition bool
	// Grow adds partitions to the topic when the source or Partition names one that it lacks.
	Grow bool
	// SourcePartitions is how many partitions the source is known to name, if that is known without reading it.
	SourcePartitions int
	Codec            record.Codec
	// Key is given to records that have none, and Headers are added to all.
	Key     []byte
	Headers []record.Header
	// Survey, if it is not nil, is of the same records.
	Survey *Survey
}

// SendError is a failure while records were on their way, so that some may be stored without having been
// acknowledged.
type SendError struct{ cause error }

func (e *SendError) Error() string { return e.cause.Error() }
func (e *SendError) Unwrap() error { return e.cause }

// outgoing is a record on its way.
type outgoing struct {
	record.Entry
	partition int32
	place     Place
	size      int
}

// Produce sends all of source as an idempotent producer, so that retries neither repeat nor reorder
// records. It returns how many were acknowledged. It stops at a record that cannot be read, or that the
// topic would refuse or expire at once. What came before is sent first, unless a survey has foreseen it.
//
// A read of a terminal cannot be interrupted, so one call of source.Read may outlast Produce.
func (c *Client) Produce(ctx context.Context, source Source, options ProduceOptions) (int64, error) {
	t, err := c.findTarget(ctx, source, options)
	if err != nil {
		return 0, err
	}
	in := &intake{
		client: c, source: source, target: t, now: time.Now,
		records: make(chan outgoing, 1<<16), room: semaphore.NewWeighted(roundBytes),
	}
	if options.Survey != nil {
		// A record that is young enough at the start must not stop the load by ageing during it.
		began := time.Now()
		in.now = func() time.Time { return began }
		if err := options.Survey.check(t, began); err != nil {
			return 0, failure("produce to", options.Topic, err)
		}
	}
	s, err := c.newSender(ctx, t)
	if err != nil {
		return 0, failure("produce to", options.Topic, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go in.fill(ctx)

	choose := newPartitioner(t.partitions)
	for more, partitions := true, t.partitions; more; {
		var round []outgoing
		round, more = in.take(ctx)
		queues := choose.split(round)
		partitions, err = c.makeRoom(ctx, options.Topic, partitions, queues)
		if err = cmp.Or(context.Cause(ctx), err); err == nil {
			err = s.send(ctx, queues)
		}
		if err != nil {
			return s.acknowledged, &SendError{failure("produce to", options.Topic, err)}
		}
	}
	return s.acknowledged, in.err
}

func (c *Client) findTarget(ctx context.Context, source Source, options ProduceOptions) (*target, error) {
	if p := options.Partition; p != nil && (!options.Grow || *p < 0 || *p >= maxPartitions) {
		if _, err := c.partitions(ctx, options.Topic, *p); err != nil {
			return nil, err
		}
	}
	partitions, err := c.partitions(ctx, options.Topic)
	if err != nil {
		return nil, err
	}
	t := &target{options: options, partitions: len(partitions), place: source.Describe}
	if t.topicRules, err = c.rules(ctx, options.Topic); err != nil || options.Repartition {
		return t, err
	}
	return t, failure("produce to", options.Topic, t.checkPartition(int32(options.SourcePartitions-1)))
}

// makeRoom grows a topic that has so many partitions until it has one for each queue, and returns their number.
func (c *Client) makeRoom(ctx context.Context, topic string, partitions int, queues map[int32][]outgoing) (int, error) {
	needed := partitions
	for p := range queues {
		needed = max(needed, int(p)+1)
	}
	if needed == partitions {
		return partitions, nil
	}
	if err := c.grow(ctx, topic, min(needed, math.MaxInt32), false); err != nil {
		return partitions, fmt.Errorf("cannot add partition %d, which the input names: %w", needed-1, err)
	}
	// The transport would go on using its old list of partitions for some seconds.
	c.transport.CloseIdleConnections()
	return needed, nil
}

// readOutgoing returns the source's next record, with what the options add to it.
func readOutgoing(source Source, options ProduceOptions) (outgoing, error) {
	in, err := source.Read()
	if err != nil {
		return outgoing{}, err
	}
	r := outgoing{Entry: in.Entry, partition: max(in.Partition, noPartition), place: in.Place}
	if options.Partition != nil {
		r.partition = int32(*options.Partition)
	} else if options.Repartition {
		r.partition = noPartition
	}
	if r.Key == nil {
		r.Key = options.Key
	}
	r.Headers = append(r.Headers, options.Headers...)
	r.size = recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		r.size += recordOverhead + len(h.Key) + len(h.Value)
	}
	return r, nil
}

// intake reads ahead while a round is being sent.
type intake struct {
	client *Client
	source Source
	target *target
	// now is the time from which the ages of records are counted.
	now func() time.Time

	records chan outgoing
	room    *semaphore.Weighted
	err     error // set before records is closed
}

func (in *intake) fill(ctx context.Context) {
	defer close(in.records)
	topic, told := in.target.options.Topic, false
	for {
		r, err := readOutgoing(in.source, in.target.options)
		if err == nil {
			err = failure("produce to", topic, in.target.check(r, in.now()))
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				in.err = err
			}
			return
		}
		if !told && in.target.losesTime(r) {
			in.client.notifyf("Topic %q uses LogAppendTime, so it replaces the records' timestamps.", topic)
			told = true
		}
		if in.room.Acquire(ctx, r.weight()) != nil {
			return
		}
		select {
		case in.records <- r:
		case <-ctx.Done():
			return
		}
	}
}

func (r outgoing) weight() int64 { return int64(min(r.size, roundBytes)) }

// take waits for a record, and returns it with those that follow within the linger.
func (in *intake) take(ctx context.Context) (round []outgoing, more bool) {
	var lingered <-chan time.Time
	for size := 0; size < roundBytes; {
		select {
		case r, ok := <-in.records:
			if !ok {
				return round, false
			}
			in.room.Release(r.weight())
			if round, size = append(round, r), size+r.size; lingered == nil {
				lingered = time.After(linger)
			}
		case <-lingered:
			if len(in.records) == 0 {
				return round, true
			}
			lingered = nil
		case <-ctx.Done():
			return nil, false
		}
	}
	return round, true
}

// partitioner places the records that name no partition as the Java client does: by the murmur2 hash of
// the key, and without a key on one partition for a batch at a time.
type partitioner struct {
	partitions []int
	sticky     int
}

func newPartitioner(partitions int) *partitioner {
	p := &partitioner{sticky: rand.IntN(partitions)}
	for id := range partitions {
		p.partitions = append(p.partitions, id)
	}
	return p
}

func (p *partitioner) split(round []outgoing) map[int32][]outgoing {
	queues := map[int32][]outgoing{}
	stuck := batchBytes
	for _, r := range round {
		var id int
		switch {
		case r.partition != noPartition:
			id = int(r.partition)
		case r.Key != nil:
			id = kafka.Murmur2Balancer{}.Balance(kafka.Message{Key: r.Key}, p.partitions...)
		default:
			if stuck += r.size; stuck > batchBytes {
				p.sticky, stuck = (p.sticky+1)%len(p.partitions), r.size
			}
			id = p.partitions[p.sticky]
		}
		queues[int32(id)] = append(queues[int32(id)], r)
	}
	return queues
}

// ParseHeaders reads NAME=VALUE texts.
func ParseHeaders(texts []string) ([]record.Header, error) {
	var headers []record.Header
	for _, text := range texts {
		name, value, found := strings.Cut(text, "=")
		if !found {
			return nil, fmt.Errorf("header %q is not NAME=VALUE, like source=import", text)
		}
		headers = append(headers, record.Header{Key: name, Value: []byte(value)})
	}
	return headers, nil
}
