package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/internal/record"
)

const (
	// roundBytes is how much is sent before more is taken from the source. Twice that is held.
	roundBytes = 4 << 20
	// linger is how long a round waits for more input.
	linger = 5 * time.Millisecond
	// recordOverhead is at least the size of a record's encoding, less its key, value and headers.
	recordOverhead = 32
)

// Source yields the records to produce, then io.EOF.
type Source interface {
	Read() (record.Entry, error)
	// Line says where the last record came from, and Unit what that counts, such as "line".
	Line() int
	Unit() string
}

// ProduceOptions say where records go.
type ProduceOptions struct {
	Topic string
	// Partition takes every record. If it is nil, keys choose as they do in the Java client.
	Partition *int
	Codec     record.Codec
	// Key is given to records that have none, and Headers are added to all.
	Key     []byte
	Headers []record.Header
}

// outgoing is a record on its way.
type outgoing struct {
	record.Entry
	line, size int
}

// Produce sends all of source as an idempotent producer, so that retries neither repeat nor reorder
// records. It returns how many were acknowledged. If source fails, what came before is sent first.
//
// A read of a terminal cannot be interrupted, so one call of source.Read may outlast Produce.
func (c *Client) Produce(ctx context.Context, source Source, options ProduceOptions) (int64, error) {
	var wanted []int
	if options.Partition != nil {
		wanted = append(wanted, *options.Partition)
	}
	partitions, err := c.partitions(ctx, options.Topic, wanted...)
	if err != nil {
		return 0, err
	}
	s, err := c.newSender(ctx, options.Topic, options.Codec, source.Unit())
	if err != nil {
		return 0, failure("produce to", options.Topic, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	in := &intake{records: make(chan outgoing, 1<<16), room: semaphore.NewWeighted(roundBytes)}
	go in.fill(ctx, source, options)

	choose := newPartitioner(partitions)
	for more := true; more; {
		var round []outgoing
		round, more = in.take(ctx)
		if err := cmp.Or(context.Cause(ctx), s.send(ctx, choose.split(round))); err != nil {
			return s.acknowledged, failure("produce to", options.Topic, err)
		}
	}
	return s.acknowledged, in.err
}

// intake reads ahead while a round is being sent.
type intake struct {
	records chan outgoing
	room    *semaphore.Weighted
	err     error // set before records is closed
}

func (in *intake) fill(ctx context.Context, source Source, options ProduceOptions) {
	defer close(in.records)
	for {
		entry, err := source.Read()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				in.err = err
			}
			return
		}
		if entry.Key == nil {
			entry.Key = options.Key
		}
		entry.Headers = append(entry.Headers, options.Headers...)
		r := outgoing{Entry: entry, line: source.Line(), size: recordOverhead + len(entry.Key) + len(entry.Value)}
		for _, h := range entry.Headers {
			r.size += recordOverhead + len(h.Key) + len(h.Value)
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

// partitioner places records as the Java client does: by the murmur2 hash of the key, and
// without a key on one partition for a batch at a time.
type partitioner struct {
	partitions []int
	sticky     int
}

func newPartitioner(partitions []int32) *partitioner {
	p := &partitioner{sticky: rand.IntN(len(partitions))}
	for _, id := range partitions {
		p.partitions = append(p.partitions, int(id))
	}
	return p
}

func (p *partitioner) split(round []outgoing) map[int32][]outgoing {
	queues := map[int32][]outgoing{}
	stuck := batchBytes
	for _, r := range round {
		var id int
		if r.Key != nil {
			id = kafka.Murmur2Balancer{}.Balance(kafka.Message{Key: r.Key}, p.partitions...)
		} else {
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
