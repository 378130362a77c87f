package compaction_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	oneDay     = 24 * time.Hour
	thirtyDays = "retention.ms=2592000000"
)

// aged returns a batch with a record for each age in days. Each is an hour younger than that, and names its age in its
// value.
func (r *fixture) aged(padding int, days ...int) record.Batch {
	var list []record.Entry
	for _, age := range days {
		at := time.Now().Add(time.Hour - time.Duration(age)*oneDay)
		list = append(list, entries(at, fmt.Sprintf("k=age%d%s", age, strings.Repeat(" ", padding)))...)
	}
	return must.Get(record.Build(record.None, record.Anonymous(), list...))(r.t)
}

func (r *fixture) setRetention(topic string, d time.Duration) {
	change := []kadm.AlterConfig{{Name: "retention.ms", Value: new(fmt.Sprint(d.Milliseconds()))}}
	must.Succeed(r.t, must.Get(r.admin.AlterTopicConfigs(r.t.Context(), change, topic))(r.t)[0].Err)
}

func TestRetentionExpiresABackfillInsideItsSegment(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, thirtyDays)
	r.produce("events", r.aged(0, 365, 200, 31, 30, 1))
	r.checkpoint()
	r.run(r.Expire)
	r.expect("events", "3:k=age30", "4:k=age1")

	r.run(r.Rewrite)
	r.pass(time.Hour)
	r.run(r.Rewrite, r.Collect)
	must.Equal(t, "expired bytes in the bucket", false, r.bucketHolds("age365"))
	r.expect("events", "3:k=age30", "4:k=age1")
}

func TestRetentionExpiresAMergedBackfillWhenTheLimitIsLowered(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, "retention.ms=-1")
	for _, age := range []int{365, 300, 200, 100, 50, 20, 10, 1} {
		// Two of these do not fit in a block.
		r.produce("events", r.aged(600<<10, age))
		r.checkpoint()
	}
	r.endWindow()
	r.run(r.Rewrite)
	must.Equal(t, "segments", 1, r.Int(`SELECT count(*) FROM segments`))

	r.setRetention("events", 30*oneDay)
	reads := r.calls.Count(buckettest.Read)
	r.run(r.Expire)
	must.Equal(t, "log start", 5, r.logStart("events", 0))
	must.Equal(t, "reads, of the index and of two blocks", 3, r.calls.Count(buckettest.Read)-reads)

	r.setRetention("events", 5*oneDay)
	r.run(r.Expire)
	must.Equal(t, "log start under a lower limit", 7, r.logStart("events", 0))
}

func TestRetentionReadsALogsFirstRecordAtMostOnceAndAllowsItAnEighth(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, thirtyDays)
	r.create("table", 1, thirtyDays, "cleanup.policy=compact")
	r.create("archive", 1, "retention.ms=-1")
	r.produce("events", r.aged(0, 33, 1))
	r.produce("table", r.aged(0, 365, 1))
	r.produce("archive", r.aged(0, 365, 1))
	r.checkpoint()
	r.run(r.Expire)
	must.Equal(t, "reads, when the row has the timestamp", 0, r.calls.Count(buckettest.Read))
	r.Exec(`UPDATE segments SET first_timestamp = NULL`)
	r.run(r.Expire, r.Expire, r.Expire)
	must.Equal(t, "reads, of one index and one block", 2, r.calls.Count(buckettest.Read))
	must.Equal(t, "logs whose start moved", 0, r.Int(`SELECT count(*) FROM partitions WHERE log_start > 0`))

	r.setRetention("events", 29*oneDay)
	r.run(r.Expire)
	must.Equal(t, "log start", 1, r.logStart("events", 0))
}

func TestRetentionReadsThePackOfAWideBackfillOnce(t *testing.T) {
	const partitions = 20
	r := newFixture(t)
	r.create("events", partitions, thirtyDays)
	r.Stop()
	r.attach(r.Start(func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour }))
	r.produce("events", slices.Repeat([]record.Batch{r.aged(0, 365, 1)}, partitions)...)
	r.Stop()
	r.run(r.Expire)
	r.expectRequests(r.keys(segment.PacksFolder), 0)
	must.Equal(t, "logs whose start moved", partitions, r.Int(`SELECT count(*) FROM partitions WHERE log_start = 1`))
}

func TestRetentionExpiresPastMarkersButNotIntoAnOpenTransaction(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, thirtyDays)
	producer := r.transactor("backfill")
	write := func(age time.Duration) {
		must.Succeed(t, producer.BeginTransaction())
		old := &kgo.Record{Topic: "events", Key: []byte("k"), Timestamp: time.Now().Add(-age)}
		must.Succeed(t, producer.ProduceSync(t.Context(), old).FirstErr())
	}
	for _, age := range []time.Duration{365 * oneDay, 300 * oneDay} {
		write(age)
		r.end(producer, "events", kgo.TryCommit)
	}
	write(200 * oneDay)
	r.produce("events", r.aged(0, 100, 1))
	r.checkpoint()
	r.run(r.Expire, r.Expire, r.Expire)
	must.Equal(t, "log start", 4, r.logStart("events", 0))
	reads := r.calls.Count(buckettest.Read)
	r.run(r.Expire)
	must.Equal(t, "reads while the transaction holds the log", reads, r.calls.Count(buckettest.Read))

	r.end(producer, "events", kgo.TryCommit)
	r.checkpoint()
	r.run(r.Expire, r.Expire)
	r.expect("events", "6:k=age1")
}
