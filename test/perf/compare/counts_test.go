//go:build integration && linux

package compare

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// These tests check counts, never times. A slow machine may cause more requests, because flushes and checkpoints also
// happen by age. Where that is so, the bound grows with the time that has passed.

// countOn plays one run on Varve, and returns what it measured under the row "count".
func countOn(t *testing.T, s scale, brokers int, play func(*trial)) map[report.Metric]report.Samples {
	results := report.Results{"count": {}}
	newEnvironment(t, s).try(t, report.Varve, brokers, results, play)
	return results["count"].Sides[report.Varve]
}

func TestBulkPutsFollowBytesAndNotPartitions(t *testing.T) {
	const (
		size       = 128 << 20
		putsPerGiB = 300
		// The journal may upload this often, however few bytes there are.
		putsPerSecond, burst = 10, 16
	)
	s := tinyScale
	s.mostPartitions = 2000
	for _, partitions := range []int{1, s.mostPartitions} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			got := countOn(t, s, 1, func(r *trial) {
				r.start(setup{flags: noInline})
				topic := r.newTopic(partitions)
				r.measure("count", func() report.Figures { return r.produce(topic, bulkFlags(size)) })
			})
			puts := got[report.Puts][0]
			most := putsPerGiB*size/float64(1<<30) + burst + putsPerSecond*size/1e6/got[report.Rate][0]
			t.Logf("%v PUTs, of at most %.0f", puts, most)
			if puts == 0 || puts > most || got[report.Gets][0] != 0 {
				t.Errorf("%v PUTs and %v GETs, want from 1 to %.0f and none", puts, got[report.Gets][0], most)
			}
		})
	}
}

func TestATrickleCostsAtMostFourPutsAnIntervalForEachBroker(t *testing.T) {
	const brokers, putsPerInterval = 3, 4
	var intervals float64
	got := countOn(t, tinyScale, brokers, func(r *trial) {
		r.start(setup{flags: []string{"--checkpoint-interval", r.interval.String()}})
		topic := r.newTopic(100)
		began := time.Now()
		r.measure("count", func() report.Figures {
			r.bench(topic, "--rate", 100, "--duration", 3*r.interval)
			r.varve().awaitUpload(topic)
			return report.Figures{}
		})
		intervals = float64(time.Since(began)) / float64(r.interval)
	})
	if puts, most := got[report.Puts][0], brokers*putsPerInterval*intervals; puts == 0 || puts > most {
		t.Errorf("%v PUTs in %.1f intervals, want from 1 to %.0f", puts, intervals, most)
	}
}

func TestAnIdleClusterMakesNoRequest(t *testing.T) {
	got := countOn(t, tinyScale, 3, func(r *trial) {
		r.startResting()
		r.measure("count", func() report.Figures {
			time.Sleep(3 * r.interval) // there is no event to wait for
			return report.Figures{}
		})
	})
	if requests := got[report.RequestsOfAllKinds][0]; requests != 0 {
		t.Errorf("%v requests, want none", requests)
	}
}

// allocations returns how many objects and bytes a broker allocates during work. It subtracts what an idle broker
// allocates in the same time, by polling.
func allocations(t *testing.T, broker *harness.Broker, work func()) (objects, size float64) {
	during := func(work func()) (objects, size, seconds float64) {
		began, before := time.Now(), broker.Metrics()
		work()
		after := broker.Metrics()
		const objectsName, sizeName = "go_memstats_mallocs_total", "go_memstats_alloc_bytes_total"
		if after[objectsName] == 0 || after[sizeName] == 0 {
			t.Fatalf("/metrics lacks %s or %s", objectsName, sizeName)
		}
		return after[objectsName] - before[objectsName], after[sizeName] - before[sizeName], time.Since(began).Seconds()
	}
	objects, size, seconds := during(work)
	idleObjects, idleSize, _ := during(func() { time.Sleep(time.Duration(seconds * float64(time.Second))) })
	return objects - idleObjects, size - idleSize
}

func TestAllocationsFollowBatchesAndNotRecords(t *testing.T) {
	const batches, valueBytes = 200, 100
	// Nothing goes to the bucket, so that each batch takes the same way on any machine.
	flags := []string{"--checkpoint-interval", "1h", "--compaction-interval", "1h", "--journal-inline-rate", "1GiB"}
	broker := harness.StartCluster(t, harness.Options{Flags: flags}).Brokers[0]
	for _, records := range []int{1, 1000} {
		name := fmt.Sprint("batches-of-", records)
		broker.CreateTopic(name, 1)
		producer := broker.Client(kgo.DefaultProduceTopic(name), kgo.ManualFlushing(),
			kgo.ProducerBatchCompression(kgo.NoCompression()))
		produce := func() {
			for range batches {
				answer := kgo.AbortingFirstErrPromise(producer)
				for range records {
					producer.Produce(t.Context(), kgo.SliceRecord(bytes.Repeat([]byte{'v'}, valueBytes)),
						answer.Promise())
				}
				if err := errors.Join(producer.Flush(harness.Context(t)), answer.Err()); err != nil {
					t.Fatal(err)
				}
			}
		}
		fetch := func() {
			// The smallest limit gets one batch with each request.
			consumer := broker.Client(kgo.ConsumeTopics(name), kgo.FetchMaxPartitionBytes(1))
			defer consumer.Close()
			for left := batches * records; left > 0; {
				fetches := consumer.PollFetches(harness.Context(t))
				if err := fetches.Err(); err != nil {
					t.Fatal(err)
				}
				left -= fetches.NumRecords()
			}
		}
		for _, step := range []struct {
			name string
			work func()
			// These are the limits for each batch: a number of objects, and a number of bytes on top of some copies of
			// its values.
			objects, bytes, copies float64
		}{
			{"produce", produce, 200, 16 << 10, 3},
			{"fetch", fetch, 120, 16 << 10, 0.25},
		} {
			step.work() // to fill the pools
			objects, size := allocations(t, broker, step.work)
			objects, size = objects/batches, size/batches
			t.Logf("%s, %d records a batch: %.0f objects and %.0f bytes for each", step.name, records, objects, size)
			if most := step.bytes + step.copies*float64(records*valueBytes); objects > step.objects || size > most {
				t.Errorf("that is over %v objects or %v bytes", step.objects, most)
			}
		}
	}
}
