package compaction_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

func TestRetentionByTimeEmptiesAnIdleLogAndKeepsItsEnd(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, "retention.ms=3600000")
	r.produce("events", r.batch(time.Now().Add(-2*time.Hour), "a=old", "b=old"))
	r.checkpoint()
	r.produce("events", r.batch(time.UnixMilli(-1), "c=untimed"))
	r.checkpoint()
	r.run(r.Expire, r.Collect)
	r.expect("events", "2:c=untimed")
	must.Equal(t, "expired bytes in the bucket", false, r.bucketHolds("old"))

	r.pass(2 * time.Hour)
	r.run(r.Expire, r.Collect)
	r.expect("events")
	must.Equal(t, "objects", nil, r.keys(segment.SegmentsFolder))
	r.write("events", "d=new")
	r.expect("events", "3:d=new")
}

func TestRetentionByBytes(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, "retention.bytes=2000", "retention.ms=-1")
	for range 12 {
		r.write("events", "k="+strings.Repeat("x", 1000))
	}
	r.run(r.Expire)
	must.Equal(t, "log start", 10, r.logStart("events", 0))
	must.Equal(t, "segments", 2, r.Int(`SELECT count(*) FROM segments`))
}

func TestRetentionWaitsForAnOpenTransaction(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, "retention.bytes=0")
	r.write("events", "a=1")
	producer := r.transactor("slow")
	r.transaction(producer, "events", "b=2")
	r.write("events", "c=3")
	r.run(r.Expire)
	must.Equal(t, "log start", 1, r.logStart("events", 0))

	r.end(producer, "events", kgo.TryAbort)
	r.checkpoint()
	r.run(r.Expire)
	must.Equal(t, "log start", 4, r.logStart("events", 0))
	must.Equal(t, "aborts", 0, r.Int(`SELECT count(*) FROM aborts`))
}

func TestRetentionDecidedUnderOldSettingsIsNotApplied(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1, "retention.ms=-1")
	r.write("events", "a=1")
	stale := model.LogStart{Partition: 1, Offset: 1, Overrides: map[string]string{"retention.ms": "1"}}
	must.Get(0, r.stores.Retention.RaiseLogStarts(t.Context(), []model.LogStart{stale}))(t)
	must.Equal(t, "log start", 0, r.logStart("events", 0))
}

func TestDeleteRecordsAnswers(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.create("table", 1, "cleanup.policy=compact")
	r.write("events", "a=1", "b=2", "c=3")
	for _, step := range []struct {
		topic        string
		partition    int32
		offset, want int64
		err          error
	}{
		{"events", 0, 2, 2, nil},
		{"events", 0, 1, 2, nil},
		{"events", 0, 4, -1, kerr.OffsetOutOfRange},
		{"events", 0, -2, -1, kerr.OffsetOutOfRange},
		{"events", 1, 0, -1, kerr.UnknownTopicOrPartition},
		{"table", 0, 0, -1, kerr.PolicyViolation},
		{"events", 0, -1, 3, nil},
	} {
		if got, err := r.deleteRecords(step.topic, step.partition, step.offset); got != step.want ||
			!errors.Is(err, step.err) {
			t.Errorf("%+v: got %d, %v", step, got, err)
		}
	}
	must.Equal(t, "a fetch below the start", kerr.OffsetOutOfRange.Code, fetch(r.conn, "events", 0, 2, 1).ErrorCode)
}

func TestDeletedRecordsLeaveASegmentThatStaysInUse(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.write("events", "a=secret", "b=2")
	must.Get(r.deleteRecords("events", 0, 1))(t)
	r.run(r.Expire, r.Rewrite, r.Collect)
	must.Equal(t, "rewritten before it was due", true, r.bucketHolds("secret"))

	r.pass(time.Hour)
	r.run(r.Rewrite, r.Collect)
	must.Equal(t, "deleted bytes in the bucket", false, r.bucketHolds("secret"))
	r.expect("events", "1:b=2")
}

// Race: DeleteRecords covers untiered data, its journal rows go, and the log end is forgotten.
func TestDeleteRecordsAboveTheCheckpointKeepsTheLogEnd(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.write("events", "a=1")
	r.Bucket.Before(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			return errors.New("no checkpoint gets through")
		}
		return nil
	})
	r.produce("events", r.batch(time.Now(), "b=2", "c=3"))
	must.Equal(t, "low watermark", 3, must.Get(r.deleteRecords("events", 0, -1))(t))
	r.run(r.Expire)
	r.Crash()
	r.run(r.stores.Journal.Trim)
	must.Equal(t, "journal rows", 1, r.Int(`SELECT count(*) FROM journal`))

	r.Bucket.Before(nil)
	r.attach(r.Restart())
	r.write("events", "d=4")
	r.run(r.Expire)
	r.expect("events", "3:d=4")
}

func TestDeletedTopicLeavesTheBucketAndSharedPacks(t *testing.T) {
	r := newFixture(t)
	r.create("kept", 1)
	r.create("doomed", 2)
	r.Stop()
	r.attach(r.Start(func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour }))
	r.produce("kept", r.batch(time.Now(), "a=1"))
	r.produce("doomed", r.batch(time.Now(), "b=secret"), r.batch(time.Now(), "c=secret"))
	r.Stop()
	r.attach(r.Start())
	must.Equal(t, "packs and their indexes", 2, len(r.keys(segment.PacksFolder)))

	must.Get(r.admin.DeleteTopic(t.Context(), "doomed"))(t)
	r.run(r.Expire)
	must.Equal(t, "partitions", 1, r.Int(`SELECT count(*) FROM partitions`))
	r.pass(time.Hour)
	r.run(r.Merge, r.Collect)
	must.Equal(t, "deleted bytes in the bucket", false, r.bucketHolds("secret"))
	r.expect("kept", "0:a=1")

	must.Equal(t, "topic rows", 2, r.Int(`SELECT count(*) FROM topics`))
	r.pass(7 * 24 * time.Hour)
	r.run(r.Expire)
	must.Equal(t, "topic rows after a week", 1, r.Int(`SELECT count(*) FROM topics`))
}

func TestDeletedTopicStaysWhileALiveSessionLeadsIt(t *testing.T) {
	r := newFixture(t)
	r.create("doomed", 1)
	r.write("doomed", "a=1")
	r.Crash()
	r.Exec(`UPDATE partitions SET leader = $1`, r.session.ID())
	r.Exec(`UPDATE topics SET deleted_at = now()`)
	other := r.newWorker()
	r.run(other.Expire)
	must.Equal(t, "segments", 1, r.Int(`SELECT count(*) FROM segments`))
	r.run(r.session.End, other.Expire)
	must.Equal(t, "partitions", 0, r.Int(`SELECT count(*) FROM partitions`))
}

func TestABrokerRunsTheJobsByItself(t *testing.T) {
	t.Parallel()
	r := startFixture(t, func(c *broker.Config) { c.CompactionInterval, c.GCGrace = 10*time.Millisecond, 0 })
	r.create("table", 2, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	r.create("events", 1, "retention.ms=0")
	r.write("events", "a=1")
	for _, pair := range []string{"k=superseded", "k=2"} {
		r.produce("table", r.batch(time.Now(), pair), r.batch(time.Now(), pair))
		r.checkpoint()
	}
	brokertest.Eventually(t, "the jobs are done", func() bool {
		return r.Int(`SELECT count(*) FROM partitions WHERE log_start = 1 OR clean_end = 2`) == 3 &&
			!r.bucketHolds("superseded")
	})
	r.expect("table", "1:k=2")
}
