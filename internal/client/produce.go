package client

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recordio"
)

const (
	// chunkBytes is how much is sent before more is taken from the source. As much again is read ahead.
	chunkBytes = 4 << 20
	// linger is how long a chunk waits for more input.
	linger = 5 * time.Millisecond
	// recordOverhead is an upper bound of the bytes that a record's encoding adds to its key, value and headers.
	recordOverhead = 32
)

// ProduceOptions say where records go.
type ProduceOptions struct {
	Topic string
	// Partition takes every record. If it is nil, a record goes to the partition that its source names, or else to the
	// one that the Java client would choose for its key.
	Partition *int
	// Repartition ignores the partitions that the source names.
	Repartition bool
	// Grow adds partitions to the topic when the source or Partition names one that it lacks.
	Grow bool
	// SourcePartitions is how many partitions the source names, if that is known without reading it.
	SourcePartitions int
	Codec            record.Codec
	// Key is given to records that have none, and Headers are added to all.
	Key     []byte
	Headers []record.Header
	// Summary, if it is not nil, is of the same records. It lets Produce refuse them before it has sent any.
	Summary *Summary
}

// SendError is a failure while records were on their way, so that some may be stored although they were not
// acknowledged.
type SendError struct{ cause error }

func (e *SendError) Error() string { return e.cause.Error() }
func (e *SendError) Unwrap() error { return e.cause }

// outgoing is a record to send, with what the options add to it.
type outgoing struct {
	recordio.Input
	// size is an upper bound of the bytes that it takes in a batch.
	size int
}

func (o ProduceOptions) outgoing(in recordio.Input) outgoing {
	if o.Partition != nil {
		in.Partition = int32(*o.Partition)
	} else if o.Repartition {
		in.Partition = recordio.NoPartition
	}
	if in.Key == nil {
		in.Key = o.Key
	}
	in.Headers = append(in.Headers, o.Headers...)
	size := recordOverhead + len(in.Key) + len(in.Value)
	for _, h := range in.Headers {
		size += recordOverhead + len(h.Key) + len(h.Value)
	}
	return outgoing{in, size}
}

// Produce sends all of source as an idempotent producer, so that retries neither repeat nor reorder records. It returns
// how many were acknowledged. It stops at a record that cannot be read, or that the topic would refuse or expire at
// once. The records before that one are sent first, unless the options' Summary shows the problem beforehand.
func (c *Client) Produce(ctx context.Context, source recordio.Source, options ProduceOptions) (int64, error) {
	t, err := c.findTarget(ctx, options)
	if err != nil {
		return 0, err
	}
	s := c.newSender(t)
	defer s.close()
	if err := s.connect(ctx); err != nil {
		return 0, failure("produce to", options.Topic, err)
	}

	ahead := readAhead{records: make(chan outgoing, 1<<16), bytes: semaphore.NewWeighted(chunkBytes)}
	var readErr error
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reading.Go(func() {
		defer close(ahead.records)
		readErr = c.readChecked(ctx, source, t, ahead)
	})
	var chunk []outgoing
	for more := true; more; {
		chunk, more = ahead.take(ctx, chunk[:0])
		if err := s.send(ctx, chunk); err != nil {
			return s.acknowledged, &SendError{failure("produce to", options.Topic, err)}
		}
	}
	return s.acknowledged, readErr
}

// readChecked reads source into ahead, up to the first record that the topic would not keep.
func (c *Client) readChecked(ctx context.Context, source recordio.Source, t *target, ahead readAhead) error {
	toldOfTimes := false
	return source(ctx, func(in recordio.Input) error {
		r := t.options.outgoing(in)
		if err := t.check(r); err != nil {
			return failure("produce to", t.options.Topic, err)
		}
		if !toldOfTimes && t.losesTime(r) {
			c.notifyf("Topic %q uses LogAppendTime, so it replaces the records' timestamps.", t.options.Topic)
			toldOfTimes = true
		}
		return ahead.put(ctx, r)
	})
}

// readAhead is a queue, bounded in bytes, of the records that are read while a chunk is being sent.
type readAhead struct {
	records chan outgoing
	bytes   *semaphore.Weighted
}

func (q readAhead) put(ctx context.Context, r outgoing) error {
	if err := q.bytes.Acquire(ctx, int64(min(r.size, chunkBytes))); err != nil {
		return err
	}
	select {
	case q.records <- r:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// take waits for a record, and appends it to chunk with those that follow within the linger.
func (q readAhead) take(ctx context.Context, chunk []outgoing) (_ []outgoing, more bool) {
	var lingered <-chan time.Time
	for size := 0; size < chunkBytes; {
		select {
		case r, ok := <-q.records:
			if !ok {
				return chunk, false
			}
			q.bytes.Release(int64(min(r.size, chunkBytes)))
			chunk = append(chunk, r)
			size += r.size
			if lingered == nil {
				lingered = time.After(linger)
			}
		case <-lingered:
			if len(q.records) == 0 {
				return chunk, true
			}
			lingered = nil
		case <-ctx.Done():
			return nil, false
		}
	}
	return chunk, true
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
