//go:build integration && linux

package compare

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// This file makes five client libraries do the same work. Each keeps its defaults, but for these settings, without
// which it could not carry heavy traffic to a distant bucket.
const (
	batchBytes  = 1_000_000
	bufferBytes = 64 << 20
	linger      = 10 * time.Millisecond
)

// job is the work of one producer or consumer.
type job struct {
	seeds           []string
	topic, clientID string
	// rack is a consumer's client.rack, or empty.
	rack string
	// records is how many to write, or to read from the topic's start. A producer writes perSecond of them.
	records, perSecond int
	payloads           payloads
}

// pace calls send with each record's value, as it falls due.
func (j job) pace(ctx context.Context, send func(value []byte) error) error {
	began := time.Now()
	for sent := 0; sent < j.records && wake.Sleep(ctx, time.Millisecond); {
		for due := min(j.records, int(time.Since(began).Seconds()*float64(j.perSecond))+1); sent < due; sent++ {
			if err := send(j.payloads.lines[sent%len(j.payloads.lines)]); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// library is a client library. Its functions may be called on any goroutine.
type library struct {
	// produce returns how long it took until the last acknowledgement.
	produce func(context.Context, job) (time.Duration, error)
	consume func(context.Context, job) error
}

func (r *trial) library(name report.Side) library {
	switch name {
	case report.Java:
		tools := r.javaTools()
		return library{tools.produce, tools.consume}
	case report.Librdkafka:
		program := kcat(harness.Program(r.t, "kcat"))
		return library{timed(program.produce), program.consume}
	case report.Sarama:
		return library{timed(produceWithSarama), consumeWithSarama}
	case report.KafkaGo:
		return library{timed(produceWithKafkaGo), consumeWithKafkaGo}
	default:
		produce := func(ctx context.Context, j job) error { return produceWithFranz(ctx, j, false, nil) }
		return library{timed(produce), consumeWithFranz}
	}
}

func timed(produce func(context.Context, job) error) func(context.Context, job) (time.Duration, error) {
	return func(ctx context.Context, j job) (time.Duration, error) {
		began := time.Now()
		err := produce(ctx, j)
		return time.Since(began), err
	}
}

// produce takes the tool's own time, which leaves out the start of the JVM.
func (tools javaTools) produce(ctx context.Context, j job) (time.Duration, error) {
	config, err := tools.writeConfig("client.id="+j.clientID, fmt.Sprint("batch.size=", batchBytes/2),
		fmt.Sprint("buffer.memory=", 2*bufferBytes), fmt.Sprint("max.request.size=", bufferBytes/8),
		fmt.Sprint("linger.ms=", linger.Milliseconds()))
	if err != nil {
		return 0, err
	}
	got, _, err := tools.run(ctx, "ProducerPerformance", producerSummary, j.seeds, j.topic, "--command-config", config,
		"--num-records", j.records, "--throughput", j.perSecond, "--payload-file", j.payloads.path)
	if err != nil {
		return 0, err
	}
	return time.Duration(float64(j.records) / got[0] * float64(time.Second)), nil
}

func (tools javaTools) consume(ctx context.Context, j job) error {
	config, err := tools.writeConfig("client.id="+j.clientID, "client.rack="+j.rack)
	if err != nil {
		return err
	}
	got, _, err := tools.run(ctx, "ConsumerPerformance", consumerSummary, j.seeds, j.topic, "--command-config", config,
		"--num-records", j.records, "--timeout", harness.Timeout.Milliseconds(), "--group", j.topic)
	if err == nil && int(got[0]) != j.records {
		return fmt.Errorf("read %v of %d records", got[0], j.records)
	}
	return err
}

// kcat is the path of that program, which drives librdkafka.
type kcat string

func (kcat) arguments(j job, more ...string) []string {
	return append([]string{"-b", strings.Join(j.seeds, ","), "-t", j.topic, "-X", "client.id=" + j.clientID}, more...)
}

func (k kcat) produce(ctx context.Context, j job) error {
	args := k.arguments(j, "-P", "-X", fmt.Sprint("linger.ms=", linger.Milliseconds()))
	cmd := harness.Command(ctx, string(k), args...)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	lines := bufio.NewWriterSize(input, 64<<10)
	err = j.pace(ctx, func(value []byte) error {
		_, _ = lines.Write(value) // The next write returns the same error.
		return lines.WriteByte('\n')
	})
	if err := errors.Join(err, lines.Flush(), input.Close(), cmd.Wait()); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	return nil
}

// consume prints a dot for each record.
func (k kcat) consume(ctx context.Context, j job) error {
	args := k.arguments(j, "-C", "-q", "-o", "beginning", "-c", strconv.Itoa(j.records), "-f", ".")
	if j.rack != "" {
		args = append(args, "-X", "client.rack="+j.rack)
	}
	dots, err := harness.Command(ctx, string(k), args...).Output()
	if err == nil && len(dots) != j.records {
		return fmt.Errorf("read %d of %d records", len(dots), j.records)
	}
	return err
}

// produceWithFranz gives each record a random key if keyed is set, which spreads even a few over all partitions. If
// acknowledged is not nil, it is called with each record that was.
func produceWithFranz(ctx context.Context, j job, keyed bool, acknowledged func(*kgo.Record)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(j.seeds...), kgo.ClientID(j.clientID), kgo.ProducerLinger(linger),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(bufferBytes/recordBytes))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	answered := func(record *kgo.Record, err error) {
		if err != nil {
			fail(err)
		} else if acknowledged != nil {
			acknowledged(record)
		}
	}
	err = j.pace(ctx, func(value []byte) error {
		record := &kgo.Record{Topic: j.topic, Value: value}
		if keyed {
			record.Key = strconv.AppendUint(nil, rand.Uint64(), 36)
		}
		client.Produce(ctx, record, answered)
		return nil
	})
	return errors.Join(err, client.Flush(ctx), context.Cause(ctx))
}

func consumeWithFranz(ctx context.Context, j job) error {
	left := j.records
	return pollWithFranz(ctx, j, kgo.ConsumeTopics(j.topic), func(fetches kgo.Fetches) bool {
		left -= fetches.NumRecords()
		return left > 0
	})
}

// pollWithFranz reads until take returns false, or ctx ends.
func pollWithFranz(ctx context.Context, j job, what kgo.Opt, take func(kgo.Fetches) (more bool)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(j.seeds...), kgo.ClientID(j.clientID), kgo.Rack(j.rack), what)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		if fetches := client.PollFetches(ctx); fetches.Err() != nil || !take(fetches) {
			return fetches.Err()
		}
	}
}

func saramaConfig(j job) *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID, config.RackID = j.clientID, j.rack
	config.Producer.Flush.Frequency, config.Producer.MaxMessageBytes = linger, batchBytes
	if j.rack != "" {
		config.Version = sarama.V2_8_0_0 // A Fetch of the default version has no rack.
	}
	return config
}

func produceWithSarama(ctx context.Context, j job) error {
	producer, err := sarama.NewAsyncProducer(j.seeds, saramaConfig(j))
	if err != nil {
		return err
	}
	err = j.pace(ctx, func(value []byte) error {
		select {
		case producer.Input() <- &sarama.ProducerMessage{Topic: j.topic, Value: sarama.ByteEncoder(value)}:
			return nil
		case failure := <-producer.Errors():
			return failure
		}
	})
	return errors.Join(err, producer.Close())
}

func consumeWithSarama(ctx context.Context, j job) error {
	consumer, err := sarama.NewConsumer(j.seeds, saramaConfig(j))
	if err != nil {
		return err
	}
	defer consumer.Close()
	partitions, err := consumer.Partitions(j.topic)
	if err != nil {
		return err
	}
	unread := newCountdown(ctx, j.records)
	var readers errgroup.Group
	for _, partition := range partitions {
		readers.Go(func() error {
			reader, err := consumer.ConsumePartition(j.topic, partition, sarama.OffsetOldest)
			if err != nil {
				return err
			}
			defer context.AfterFunc(unread.ctx, reader.AsyncClose)()
			for range reader.Messages() {
				unread.subtract(1)
			}
			return nil
		})
	}
	return errors.Join(readers.Wait(), unread.err())
}

func produceWithKafkaGo(ctx context.Context, j job) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	transport := &kafkago.Transport{ClientID: j.clientID}
	defer transport.CloseIdleConnections()
	// A writer sends one batch of a partition at a time, so the batches grow only if it waits for them.
	writer := &kafkago.Writer{
		Addr: kafkago.TCP(j.seeds...), Topic: j.topic, Transport: transport, RequiredAcks: kafkago.RequireAll,
		Async: true, BatchSize: batchBytes / recordBytes, BatchBytes: batchBytes, BatchTimeout: 30 * linger,
		Completion: func(_ []kafkago.Message, err error) {
			if err != nil {
				fail(err)
			}
		},
	}
	err := j.pace(ctx, func(value []byte) error { return writer.WriteMessages(ctx, kafkago.Message{Value: value}) })
	return errors.Join(err, writer.Close(), context.Cause(ctx))
}

func consumeWithKafkaGo(ctx context.Context, j job) error {
	// Close waits out a fetch, which by default takes 10 s.
	reader := kafkago.NewReader(kafkago.ReaderConfig{
		Brokers: j.seeds, Topic: j.topic, GroupID: j.topic, MaxWait: time.Second, QueueCapacity: 10_000,
		Dialer: &kafkago.Dialer{ClientID: j.clientID},
	})
	defer reader.Close()
	for range j.records {
		if _, err := reader.FetchMessage(ctx); err != nil {
			return err
		}
	}
	return nil
}

// countdown counts the records that several readers have still to read between them. Its context ends at zero.
type countdown struct {
	ctx context.Context
	end context.CancelFunc

	mu   sync.Mutex
	left int
}

func newCountdown(ctx context.Context, records int) *countdown {
	c := &countdown{left: records}
	c.ctx, c.end = context.WithCancel(ctx)
	return c
}

func (c *countdown) subtract(records int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.left -= records; c.left <= 0 {
		c.end()
	}
}

// err may be called once the readers have stopped.
func (c *countdown) err() error {
	if c.end(); c.left != 0 {
		return fmt.Errorf("%d records were not read", c.left)
	}
	return nil
}
