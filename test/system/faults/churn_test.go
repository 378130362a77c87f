//go:build integration

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/system/faults/history"
)

const (
	compactedTopic = "compacted"
	expiringTopic  = "expiring"
	churnKeys      = 20
)

// churn gives the background jobs work: keys to compact, and records to expire.
type churn struct {
	testCluster *testCluster
	rounds      atomic.Int64
	stop        func()
	writing     sync.WaitGroup
	// These belong to the writer until it has ended.
	latest  map[string]string
	last    int64
	failure error
}

func startChurn(r *testCluster) workload {
	client := r.newClient(kgo.ProducerLinger(0))
	r.t.Cleanup(client.Close)
	for topic, settings := range map[string]map[string]*string{
		compactedTopic: {
			"cleanup.policy": new("compact"), "min.cleanable.dirty.ratio": new("0"), "delete.retention.ms": new("2000"),
		},
		expiringTopic: {"retention.ms": new("3000")},
	} {
		if _, err := kadm.NewClient(client).CreateTopic(harness.Context(r.t), 1, 1, settings, topic); err != nil {
			r.t.Fatal(err)
		}
	}
	writing, stop := context.WithCancel(r.t.Context())
	c := &churn{testCluster: r, stop: stop, latest: map[string]string{}}
	c.writing.Go(func() {
		for c.failure == nil && wake.Sleep(writing, 50*time.Millisecond) {
			c.failure = c.write(client)
		}
	})
	return c
}

// write sets one key, or with every seventh record deletes it.
func (c *churn) write(client *kgo.Client) error {
	n := int(c.rounds.Load())
	record := &kgo.Record{Topic: compactedTopic, Key: []byte(strconv.Itoa(n % churnKeys))}
	if n%7 != 6 {
		record.Value = []byte(strconv.Itoa(n))
	}
	expiring := &kgo.Record{Topic: expiringTopic}
	if err := client.ProduceSync(c.testCluster.t.Context(), record, expiring).FirstErr(); err != nil {
		return err
	}
	apply(c.latest, record)
	c.last = record.Offset
	c.rounds.Add(1)
	return nil
}

func apply(table map[string]string, r *kgo.Record) {
	if table[string(r.Key)] = string(r.Value); r.Value == nil {
		delete(table, string(r.Key))
	}
}

func (c *churn) mark() func() error {
	before := c.rounds.Load()
	return func() error {
		if c.rounds.Load() == before {
			return errors.New("the producer of the compacted and expiring topics is stuck")
		}
		return nil
	}
}

// violations finds none: only the final table can be judged.
func (c *churn) violations() []history.Violation { return nil }

func (c *churn) finish() {
	t := c.testCluster.t
	c.stop()
	if c.writing.Wait(); c.failure != nil {
		t.Fatalf("produce to the compacted and expiring topics: %v", c.failure)
	}
	c.testCluster.await("compaction and retention to reach the ends of their topics", func() bool {
		return c.testCluster.count(`
SELECT count(*) FROM partitions p JOIN topics t ON t.id = p.topic_id
 WHERE t.name = $1 AND clean_end > $3 OR t.name = $2 AND log_start > $3`, compactedTopic, expiringTopic, c.last) == 2
	})
	consumer := c.testCluster.newClient(kgo.ConsumeTopics(compactedTopic))
	defer consumer.Close()
	ctx, table := harness.Context(t), map[string]string{}
	for reached := int64(-1); reached < c.last && ctx.Err() == nil; {
		for _, r := range consumer.PollFetches(ctx).Records() {
			apply(table, r)
			reached = r.Offset
		}
	}
	if ctx.Err() != nil || !maps.Equal(table, c.latest) {
		t.Errorf("the compacted topic gives %v (%v), want %v", table, ctx.Err(), c.latest)
	}
}

// requireNoDamage runs `varve check --deep` beside the brokers and their jobs.
func requireNoDamage(r *testCluster) {
	cmd := harness.Command(harness.Context(r.t), harness.Binary(r.t), "check", "--deep", "--json",
		"--postgres", r.postgresURL(r.primary.Addr()),
		"--bucket", harness.DriverMinIO.URL(r.cluster.MinIO.Addr, harness.BucketName))
	cmd.Env, cmd.Stderr = harness.Env(), r.t.Output()
	out, err := cmd.Output()
	var report check.Report
	if err := errors.Join(err, json.Unmarshal(out, &report)); err != nil || report.VerifiedBytes == 0 {
		r.t.Fatalf("varve check --deep: %v\n%s", err, out)
	}
	r.t.Logf("varve check --deep: %d objects, %d bytes verified, %d orphans", report.Objects, report.VerifiedBytes,
		len(report.Orphans))
}
