package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record"
)

// Sink receives consumed records. It must not keep their slices.
type Sink interface {
	Write(topic string, partition int32, offset int64, entry record.Entry) error
	Flush() error
}

// ConsumeOptions say what to read.
type ConsumeOptions struct {
	Topic string
	// Partitions limits the reading to these partitions. It cannot be combined with Group.
	Partitions []int
	// From is where to begin. If it is a time, older records that come later are left out too. With Group it applies
	// only where the group has no offset, and nothing is left out, because the group would never see those records.
	From  Position
	Group string
	// Follow waits for new records. Without it, reading stops at the end that each partition had at the start.
	Follow bool
	// Limit stops after so many records, unless it is 0.
	Limit int64
	// Uncommitted includes the records of open and aborted transactions.
	Uncommitted bool
}

// Consume writes records to sink, in order within each partition. With Follow, the end of ctx is the normal way to
// stop, and is not an error.
func (c *Client) Consume(ctx context.Context, options ConsumeOptions, sink Sink) error {
	if options.Group != "" && (len(options.Partitions) > 0 || options.From.kind == atOffset) {
		return errors.New("a group chooses its own partitions and offsets; drop --partition and --offset, " +
			"or move the group with 'varve group reset-offsets'")
	}
	partitions, err := c.partitions(ctx, options.Topic, options.Partitions...)
	if err != nil {
		return err
	}
	r := &consumer{
		ConsumeOptions: options,
		client:         c,
		sink:           sink,
		remaining:      cmp.Or(options.Limit, math.MaxInt64),
		decompressor:   decompressor{codecs: kgo.DefaultDecompressor()},
	}
	if !options.Uncommitted {
		r.isolation = readCommitted
		r.kgoIsolation = kgo.ReadCommitted()
	}
	if options.Group != "" {
		err = r.readAsMember(ctx)
	} else {
		err = r.readPartitions(ctx, partitions)
	}
	if options.Follow && ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return failure("consume", options.Topic, err)
}

// consumer copies records from a kgo client to a sink. kgo fetches them and takes part in the group. The consumer
// decides where each partition starts and stops, and what is committed.
type consumer struct {
	ConsumeOptions
	client       *Client
	kgo          *kgo.Client
	sink         Sink
	decompressor decompressor
	isolation    int8
	kgoIsolation kgo.IsolationLevel
	// remaining is how many more records Limit allows.
	remaining int64
	// skipping is set while probes move past records that are not shown. Polls do not wait then.
	skipping bool

	// mu guards the fields below, which kgo's callbacks replace when the group rebalances.
	mu sync.Mutex
	// next holds, for each assigned partition, the first offset that the sink has not had. It is nil while the
	// member waits for its assignment.
	next map[int32]int64
	// stop holds the offset before which each partition's reading ends.
	stop      map[int32]int64
	committed map[int32]int64
	// assignErr is why a callback could not find the offsets to start at.
	assignErr error
}

// readPartitions reads the given partitions without a group.
func (r *consumer) readPartitions(ctx context.Context, partitions []int32) error {
	offsets, err := r.assign(ctx, partitions, nil)
	if err != nil {
		return err
	}
	if r.kgo, err = r.client.NewKgoClient(append(r.fetchOptions(), kgo.ConsumePartitions(offsets))...); err != nil {
		return err
	}
	defer r.kgo.Close()
	return r.run(ctx)
}

// run copies records to the sink until the reading is finished.
func (r *consumer) run(ctx context.Context) error {
	for {
		if finished, err := r.commit(ctx); finished || err != nil {
			return err
		}
		fetched, err := r.poll(ctx)
		if err != nil {
			return err
		}
		// A new assignment's starting offsets are committed before any of its records is printed.
		if _, err := r.commit(ctx); err != nil {
			return err
		}
		if err := r.copyFetched(ctx, fetched); err != nil {
			return err
		}
	}
}

// assign decides where reading starts and stops in each partition, and returns the starts for kgo. A partition that
// has a committed offset starts there.
func (r *consumer) assign(ctx context.Context, partitions []int32, committed map[int32]int64) (kgoOffsets, error) {
	spans, err := r.client.spans(ctx, r.Topic, partitions, r.isolation)
	if err != nil {
		return nil, err
	}
	unread := maps.Clone(spans)
	for p := range committed {
		delete(unread, p)
	}
	next, err := r.client.resolve(ctx, r.Topic, unread, r.From, r.isolation)
	if err != nil {
		return nil, err
	}
	stop := map[int32]int64{}
	starts := map[int32]kgo.Offset{}
	for p, span := range spans {
		if offset, ok := committed[p]; ok {
			next[p] = r.client.skipDeleted(r.Topic, p, offset, span.Start)
		}
		starts[p] = kgo.NoResetOffset().At(next[p])
		stop[p] = span.End
		if r.Follow {
			stop[p] = math.MaxInt64
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next, r.stop, r.committed = next, stop, committed
	return kgoOffsets{r.Topic: starts}, nil
}

// kgoOffsets are offsets by topic and partition.
type kgoOffsets = map[string]map[int32]kgo.Offset

// unfinished returns the assigned partitions that have not reached their stop. The caller holds mu.
func (r *consumer) unfinished() []int32 {
	return slices.DeleteFunc(sortedKeys(r.next), func(p int32) bool { return r.next[p] >= r.stop[p] })
}

// finished reports whether there is nothing more to read. The caller holds mu.
func (r *consumer) finished() bool {
	return r.remaining == 0 || !r.Follow && r.next != nil && len(r.unfinished()) == 0
}

// copyFetched writes and flushes the records of one poll.
func (r *consumer) copyFetched(ctx context.Context, fetched []kgo.FetchPartition) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.SortStableFunc(fetched, func(a, b kgo.FetchPartition) int { return cmp.Compare(a.Partition, b.Partition) })
	for _, f := range fetched {
		p := f.Partition
		err := r.correctTimestamps(ctx, p, f.Records)
		if err == nil {
			err = r.deliver(p, f.Records)
		}
		if err == nil && r.remaining > 0 {
			err = r.recoverFrom(ctx, p, reword(f.Err))
		}
		if err != nil {
			return cmp.Or(r.sink.Flush(), err)
		}
		if len(f.Records) > 0 && r.next != nil && r.next[p] >= r.stop[p] {
			r.kgo.PauseFetchPartitions(map[string][]int32{r.Topic: {p}})
		}
	}
	return r.sink.Flush()
}

// deliver writes one partition's records to the sink, and moves past those that are not to be shown.
func (r *consumer) deliver(p int32, records []*kgo.Record) error {
	next, assigned := r.next[p]
	if !assigned {
		return nil
	}
	stop := r.stop[p]
	filtersByTime := r.From.kind == atTime && r.Group == ""
	for _, fetched := range records {
		if r.remaining == 0 || next >= stop {
			break
		}
		entry := entryOf(fetched)
		tooOld := filtersByTime && entry.Timestamp < r.From.value
		if fetched.Offset >= next && fetched.Offset < stop && !fetched.Attrs.IsControl() && !tooOld {
			if err := r.sink.Write(r.Topic, p, fetched.Offset, entry); err != nil {
				return fmt.Errorf("partition %d: %w", p, err)
			}
			r.remaining--
		}
		next = max(next, min(fetched.Offset+1, stop))
	}
	r.next[p] = next
	return nil
}

// recoverFrom returns nil if reading can go on after an error that kgo reported for a partition.
func (r *consumer) recoverFrom(ctx context.Context, p int32, err error) error {
	_, assigned := r.next[p]
	switch {
	case err == nil, errors.Is(err, errDecompressLater):
		return nil
	case errors.Is(err, kerr.UnknownTopicID):
		return notFound("topic", r.Topic, nil, "it has been deleted")
	case errors.Is(err, kerr.OffsetOutOfRange) && !assigned:
		return nil
	case strings.Contains(err.Error(), "crc"): // kgo has no error value for a wrong checksum.
		return fmt.Errorf("partition %d: offset %d: %w: %w", p, r.next[p], record.ErrCorrupt, err)
	case !errors.Is(err, kerr.OffsetOutOfRange):
		return fmt.Errorf("partition %d: offset %d: %w", p, r.next[p], err)
	}
	// Retention has probably overtaken the reader.
	starts, err := r.client.listOffsets(ctx, r.Topic, []int32{p}, earliest, r.isolation)
	if err != nil {
		return err
	}
	if r.next[p] >= starts[p] {
		return fmt.Errorf("partition %d: offset %d is past the end; start again from an earlier one", p, r.next[p])
	}
	r.seek(p, r.client.skipDeleted(r.Topic, p, r.next[p], starts[p]))
	return nil
}

// seek moves the consumer, and kgo with it, to an offset. The caller holds mu.
func (r *consumer) seek(p int32, offset int64) {
	r.next[p] = offset
	r.kgo.SetOffsets(map[string]map[int32]kgo.EpochOffset{r.Topic: {p: {Epoch: -1, Offset: offset}}})
}

func entryOf(r *kgo.Record) record.Entry {
	entry := record.Entry{Key: r.Key, Value: r.Value, Timestamp: r.Timestamp.UnixMilli()}
	for _, h := range r.Headers {
		entry.Headers = append(entry.Headers, record.Header(h))
	}
	return entry
}
