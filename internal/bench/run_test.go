package bench

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// newTopic returns the settings of one producer and one consumer on a new topic.
func newTopic(t *testing.T, broker *brokertest.Broker, name string, partitions int32) Config {
	t.Helper()
	if _, err := kadm.NewClient(broker.Client()).CreateTopic(t.Context(), partitions, 1, nil, name); err != nil {
		t.Fatal(err)
	}
	cluster, err := client.Connect(t.Context(), client.Config{Brokers: broker.Addr, Timeout: brokertest.Timeout})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return Config{
		Cluster: cluster, Topic: name, Producers: 1, Consumers: 1,
		RecordBytes: 1 << 10, BatchBytes: 1 << 20, InFlightBytes: 1 << 20, Compression: "none",
		Timeout: brokertest.Timeout,
	}
}

func mustRun(ctx context.Context, t *testing.T, config Config) Result {
	t.Helper()
	result, err := Run(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestEveryRecordIsReadOnceHoweverTheWorkIsShared(t *testing.T) {
	t.Parallel()
	config := newTopic(t, brokertest.Start(t), "shared", 5)
	config.Producers, config.Consumers, config.Records, config.InFlightBytes = 3, 2, 1003, 64<<10
	for range 2 {
		got := mustRun(t.Context(), t, config)
		if got.Produce.Records != 1003 || got.Consume.Records != 1003 || got.Consume.Bytes != 1003<<10 ||
			got.Consume.Latency == nil {
			t.Fatalf("produced %+v and consumed %+v, want 1003 records each, timed", got.Produce, got.Consume)
		}
	}
	config.Producers = 0
	for limit, want := range map[int64]int64{0: 2006, 700: 700} {
		config.Records = limit
		got := mustRun(t.Context(), t, config)
		if got.Produce != nil || got.Consume.Records != want || got.Unverified != 0 || got.Consume.Latency != nil {
			t.Errorf("with a limit of %d, read %+v, want %d records, untimed", limit, got.Consume, want)
		}
	}
}

func TestARateSendsWhatFallsDueAndNothingEarly(t *testing.T) {
	t.Parallel()
	config := newTopic(t, brokertest.Start(t), "paced", 2)
	config.Producers, config.Rate, config.Duration = 3, 1000, 300*time.Millisecond
	if got := mustRun(t.Context(), t, config).Produce; got.Records != 300 || got.Seconds < 0.299 {
		t.Errorf("sent %d records in %v s, want 300, the last not before 0.299 s", got.Records, got.Seconds)
	}
}

func TestAStallCountsAgainstEveryRecordThatFellDueInIt(t *testing.T) {
	broker := brokertest.Start(t)
	config := newTopic(t, broker, "stalled", 1)
	// With one record in flight, only that one would be late by the time of its sending.
	config.Rate, config.InFlightBytes = 200, config.RecordBytes
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	before := int64(-1)
	config.Progress = func(sofar Result) {
		if before < 0 {
			before = sofar.Produce.Records
			broker.Exec(`DO $$ BEGIN LOCK TABLE journal; PERFORM pg_sleep(1); END $$`)
		} else if sofar.Produce.Records > before+config.Rate {
			stop()
		}
	}
	got := mustRun(ctx, t, config)
	if got.Produce.Latency.P99 < 500 || got.Consume.Latency.P99 < 500 || got.Consume.Records != got.Produce.Records {
		t.Errorf("a stall of 1 s gave %+v and, end to end, %+v", got.Produce.Latency, got.Consume.Latency)
	}
}

func TestARunWithoutAnswersGivesUp(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t)
	config := newTopic(t, broker, "lost", 1)
	config.Rate, config.Timeout = 100, 3*time.Second
	crashed := false
	config.Progress = func(Result) {
		if !crashed {
			crashed = true
			broker.Crash()
		}
	}
	if _, err := Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), "gave up after 3s") {
		t.Errorf("got %v, want it to give up", err)
	}
}

// written returns the values of a run of 200 records.
func written(t *testing.T, broker *brokertest.Broker) (values [][]byte) {
	config := newTopic(t, broker, "original", 1)
	config.Consumers, config.Records = 0, 200
	mustRun(t.Context(), t, config)
	reader := broker.Client(kgo.ConsumeTopics(config.Topic))
	for len(values) < 200 {
		reader.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { values = append(values, r.Value) })
	}
	return values
}

func TestValuesDoNotCompress(t *testing.T) {
	t.Parallel()
	all := slices.Concat(written(t, brokertest.Start(t))...)
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	if packed := len(encoder.EncodeAll(all, nil)); packed < len(all)*96/100 {
		t.Errorf("zstd packs %d bytes into %d", len(all), packed)
	}
}

func TestADamagedCopyOfATopicFails(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t)
	values := written(t, broker)
	changed := bytes.Clone(values[50])
	changed[10]++
	for name, test := range map[string]struct {
		inPlaceOfOne [][]byte
		want         error
	}{
		"stranger": {[][]byte{values[50], []byte("not from bench")}, nil},
		"lost":     {nil, errLost},
		"repeated": {[][]byte{values[50], values[50]}, errRepeated},
		"changed":  {[][]byte{changed}, errCorrupt},
	} {
		config := newTopic(t, broker, name, 1)
		var records []*kgo.Record
		for _, value := range slices.Concat(values[:50], test.inPlaceOfOne, values[51:]) {
			records = append(records, &kgo.Record{Topic: name, Value: value})
		}
		if err := broker.Client().ProduceSync(t.Context(), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		config.Producers = 0
		if got, err := Run(t.Context(), config); !errors.Is(err, test.want) || err == nil && got.Unverified != 1 {
			t.Errorf("%s: got %v and %d unverified, want %v", name, err, got.Unverified, test.want)
		}
	}
}
