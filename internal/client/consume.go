package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
)

const (
	fetchBytes          = 16 << 20
	partitionFetchBytes = 4 << 20
	// fetchWait is short because a round waits for every leader, idle ones too.
	fetchWait = 250 * time.Millisecond
)

// Sink receives consumed records. It must not keep their slices.
type Sink interface {
	Write(topic string, partition int32, r record.Record) error
	Flush() error
}

// ConsumeOptions say what to read.
type ConsumeOptions struct {
	Topic string
	// Partitions limits the reading to these. It cannot go with Group.
	Partitions []int
	// From is where to begin. If it is a time, older records that come later are left out too. With Group it
	// applies only where the group has no offset, and nothing is left out, since the group would never see it.
	From  Position
	Group string
	// Follow waits for new records, where otherwise reading stops at the end that it saw at first.
	Follow bool
	// Limit stops after so many records, unless it is 0.
	Limit int64
	// Uncommitted includes the records of open and aborted transactions.
	Uncommitted bool
}

// Consume writes records to sink, in order within each partition. The end of ctx is a normal
// way to stop following, and no error then.
func (c *Client) Consume(ctx context.Context, options ConsumeOptions, sink Sink) error {
	if options.Group != "" && (len(options.Partitions) > 0 || options.From.kind == atOffset) {
		return errors.New("a group chooses its own partitions and offsets; drop --partition and --offset, or move the group with 'varve group reset-offsets'")
	}
	partitions, err := c.partitions(ctx, options.Topic, options.Partitions...)
	if err != nil {
		return err
	}
	r := &reader{client: c, options: options, sink: sink, isolation: readCommitted, remaining: cmp.Or(options.Limit, math.MaxInt64)}
	if options.Uncommitted {
		r.isolation = readUncommitted
	}
	if options.Group != "" {
		err = r.readAsMember(ctx)
	} else if err = r.assign(ctx, partitions, nil); err == nil {
		for err == nil && !r.finished() {
			err = r.round(ctx)
		}
	}
	if options.Follow && ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return failure("consume", options.Topic, err)
}

// reader moves through some partitions of a topic.
type reader struct {
	client    *Client
	options   ConsumeOptions
	sink      Sink
	isolation int8
	remaining int64

	next   map[int32]int64 // the first offset that the sink has not had
	stop   map[int32]int64
	rounds int
	busy   bool // the last round brought data
}

// assign starts on partitions, at their committed offsets if they have any.
func (r *reader) assign(ctx context.Context, partitions []int32, committed map[int32]int64) error {
	c, topic := r.client, r.options.Topic
	spans, err := c.spans(ctx, topic, partitions, r.isolation)
	if err != nil {
		return err
	}
	unread := maps.Clone(spans)
	maps.DeleteFunc(unread, func(p int32, _ span) bool { _, resumes := committed[p]; return resumes })
	if r.next, err = c.resolve(ctx, topic, unread, r.options.From, r.isolation); err != nil {
		return err
	}
	r.stop = make(map[int32]int64, len(spans))
	for p, s := range spans {
		if offset, ok := committed[p]; ok {
			r.next[p] = c.skipDeleted(topic, p, offset, s.start)
		}
		if r.stop[p] = s.end; r.options.Follow {
			r.stop[p] = math.MaxInt64
		}
	}
	return nil
}

// unfinished rotates with each round, so that no partition always gets the last of the byte budget.
func (r *reader) unfinished() (partitions []int32) {
	all := sortedKeys(r.next)
	for i := range all {
		if p := all[(i+r.rounds)%len(all)]; r.next[p] < r.stop[p] {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

func (r *reader) finished() bool {
	return r.remaining == 0 || (!r.options.Follow && len(r.unfinished()) == 0)
}

// round fetches once from every leader, and flushes what came to the sink.
func (r *reader) round(ctx context.Context) error {
	var (
		mu      sync.Mutex
		fetched []kmsg.FetchResponseTopicPartition
	)
	err := r.client.retryFor(ctx, r.client.timeout+fetchWait, func(ctx context.Context) error {
		fetched = nil
		err := r.client.perLeader(ctx, r.options.Topic, r.unfinished(), func(leader int32, led []int32) error {
			answers, err := r.fetch(ctx, leader, led)
			mu.Lock()
			defer mu.Unlock()
			fetched = append(fetched, answers...)
			return err
		})
		// Healthy partitions go on while another one waits for its leader.
		r.busy = slices.ContainsFunc(fetched, func(f kmsg.FetchResponseTopicPartition) bool { return len(f.RecordBatches) > 0 })
		if r.busy {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	r.rounds++
	slices.SortFunc(fetched, func(a, b kmsg.FetchResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
	for _, answer := range fetched {
		if answer.ErrorCode != 0 {
			err = r.recoverOffset(ctx, answer.Partition)
		} else {
			err = r.deliver(answer)
		}
		if err != nil {
			return cmp.Or(r.sink.Flush(), fmt.Errorf("partition %d: %w", answer.Partition, err))
		}
	}
	return r.sink.Flush()
}

// fetch returns the partitions that answered with data or with an offset out of range,
// and the first other error.
func (r *reader) fetch(ctx context.Context, leader int32, led []int32) (answers []kmsg.FetchResponseTopicPartition, err error) {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.IsolationLevel = 11, r.isolation
	request.MinBytes, request.MaxBytes = 1, fetchBytes
	if !r.busy {
		request.MaxWaitMillis = int32(fetchWait.Milliseconds())
	}
	request.Topics = []kmsg.FetchRequestTopic{{Topic: r.options.Topic}}
	for _, p := range led {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = p, r.next[p], partitionFetchBytes
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	response, err := askBroker[*kmsg.FetchResponse](ctx, r.client, leader, request)
	if err != nil {
		return nil, err
	}
	err = errorOf(response.ErrorCode, nil)
	for _, t := range response.Topics {
		for _, answer := range t.Partitions {
			if refused := errorOf(answer.ErrorCode, nil); refused == nil || errors.Is(refused, kafka.OffsetOutOfRange) {
				answers = append(answers, answer)
			} else {
				err = cmp.Or(err, refused)
			}
		}
	}
	return answers, err
}

// recoverOffset goes on after retention has overtaken the reader.
func (r *reader) recoverOffset(ctx context.Context, p int32) error {
	starts, err := r.client.listOffsets(ctx, r.options.Topic, []int32{p}, earliest, r.isolation)
	if err != nil {
		return err
	}
	if r.next[p] >= starts[p] {
		return fmt.Errorf("offset %d is past the end; start again from an earlier one", r.next[p])
	}
	r.next[p] = r.client.skipDeleted(r.options.Topic, p, r.next[p], starts[p])
	return nil
}

// deliver writes one partition's fetched records to the sink, and moves past those that it hides.
func (r *reader) deliver(answer kmsg.FetchResponseTopicPartition) error {
	var aborts record.AbortFilter
	for _, a := range answer.AbortedTransactions {
		aborts.Add(a.ProducerID, a.FirstOffset)
	}
	p := answer.Partition
	for data := answer.RecordBatches; len(data) > 0 && r.remaining > 0 && r.next[p] < r.stop[p]; {
		batch, rest, err := record.Next(data)
		if err != nil && len(data) < len(answer.RecordBatches) {
			return nil // A broker may cut the last batch short. The next fetch begins with it.
		}
		if err == nil {
			err = batch.Verify()
		}
		if err != nil {
			return fmt.Errorf("offset %d: %w", r.next[p], err)
		}
		hidden, err := aborts.Hides(batch)
		if err == nil && !hidden {
			err = r.write(p, batch)
		}
		if err != nil || r.remaining == 0 {
			return err
		}
		r.next[p], data = max(r.next[p], min(batch.EndOffset(), r.stop[p])), rest
	}
	return nil
}

func (r *reader) write(p int32, batch record.Batch) (err error) {
	next, stop := r.next[p], r.stop[p]
	from, timed := r.options.From.value, r.options.From.kind == atTime && r.options.Group == ""
	readErr := batch.Each(func(rec record.Record) bool {
		if rec.Offset < next || rec.Offset >= stop || timed && rec.Timestamp < from {
			return true
		}
		if err = r.sink.Write(r.options.Topic, p, rec); err == nil {
			next = rec.Offset + 1
			r.remaining--
		}
		return err == nil && r.remaining > 0
	})
	r.next[p] = next
	return cmp.Or(err, readErr)
}
