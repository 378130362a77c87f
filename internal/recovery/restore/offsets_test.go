package restore_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/catalog"
)

// collecting deletes garbage at once, so that only what is kept on purpose stays.
func collecting(c *broker.Config) { c.GCGrace, c.CompactionInterval = 0, 20*time.Millisecond }

// stallCheckpoints keeps records out of the bucket from now on. Catalogs still get there.
func (s site) stallCheckpoints() {
	s.Bucket.Before(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put && strings.HasSuffix(call.Key, ".log") {
			return errors.New("checkpoints are stalled")
		}
		return nil
	})
}

// commit returns once the group's offset in partition 0 of "in" is in the newest catalog.
func (s site) commit(group string, offset int64) {
	s.t.Helper()
	must.Succeed(s.t, s.admin.CommitAllOffsets(s.t.Context(), group, at("in", 0, offset)))
	brokertest.Eventually(s.t, "the catalog has the offset", func() bool {
		c, _ := catalog.Newest(s.t.Context(), s.Bucket)
		return slices.ContainsFunc(c.Offsets, func(o model.CatalogOffset) bool {
			return string(o.Group) == group && o.Offset == offset
		})
	})
}

func (s site) committed(groups ...string) string {
	var parts []string
	for _, group := range groups {
		if o, found := must.Get(s.admin.FetchOffsets(s.t.Context(), group))(s.t).Lookup("in", 0); found {
			parts = append(parts, fmt.Sprintf("%s=%d", group, o.At))
		}
	}
	return strings.Join(parts, " ")
}

// crashAndRestore also lets the bucket work again.
func (s site) crashAndRestore() (site, restore.Report) {
	s.Crash()
	s.Bucket.Before(nil)
	return s.restored()
}

// newPipeline has a group that has turned the first of four records of "in" into one of "out".
func newPipeline(t *testing.T) site {
	s := newSite(t, eager, collecting)
	s.create("in", 1, nil)
	s.create("out", 1, nil)
	s.produce(s.client, "in", 0, "a", "b", "c", "d")
	s.produce(s.client, "out", 0, "A")
	s.awaitCheckpoint()
	s.commit("pipeline", 1)
	return s
}

func TestAPipelineRedoesItsLostOutput(t *testing.T) {
	old := newPipeline(t)
	old.commit("reset", 3)
	old.commit("deleted", 3)
	old.stallCheckpoints()
	old.produce(old.client, "out", 0, "B", "C")
	must.Get(old.admin.DeleteGroup(t.Context(), "deleted"))(t)
	old.commit("pipeline", 3)
	old.commit("reset", 0)
	old.commit("new", 4)
	// However many catalogs follow, the one from before the loss stays, and few others do.
	for offset := range int64(10) {
		old.commit("busy", offset)
	}
	brokertest.Eventually(t, "few catalogs are left", func() bool {
		return len(must.Get(catalog.Keys(t.Context(), old.Bucket))(t)) <= 8
	})

	s, report := old.crashAndRestore()
	must.Equal(t, "the logs", "in/0:0-4[] out/0:0-1[]", reached(report))
	must.Equal(t, "the offsets", "pipeline=1 reset=0 new=0", s.committed("pipeline", "reset", "deleted", "new"))
	if report.RewoundOffsets != 3 || report.OffsetsMayBeAhead || !report.OffsetsTime.Before(report.CatalogTime) {
		t.Errorf("the report is %+v", report)
	}
	pipeline := s.Client(kgo.ConsumerGroup("pipeline"), kgo.ConsumeTopics("in"), kgo.DisableAutoCommit())
	must.Equal(t, "what the pipeline reads", "1:b 2:c 3:d", poll(t, pipeline, "d"))
	pipeline.Close()
	s.Stop()
	again, _ := s.restored()
	must.Equal(t, "after a second restore", "pipeline=1 reset=0", again.committed("pipeline", "reset"))
}

// Without an offset, a consumer that resets to the end would never redo its lost output.
func TestAGroupThatFirstCommittedAfterTheLossReadsFromTheLogStart(t *testing.T) {
	old := newPipeline(t)
	old.stallCheckpoints()
	old.produce(old.client, "out", 0, "B", "C")
	must.Get(old.admin.DeleteRecords(t.Context(), at("in", 0, 1)))(t)
	old.commit("new", 3)

	s, report := old.crashAndRestore()
	must.Equal(t, "the offsets", "pipeline=1 new=1", s.committed("pipeline", "new"))
	must.Equal(t, "the groups that are named", "new", strings.Join(report.GroupsFromStart, " "))
	consumer := s.Client(kgo.ConsumerGroup("new"), kgo.ConsumeTopics("in"),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
	must.Equal(t, "what the group reads", "1:b 2:c 3:d", poll(t, consumer, "d"))
}

func TestAnOffsetGoesBackNoFurtherThanTheLogStart(t *testing.T) {
	old := newPipeline(t)
	old.stallCheckpoints()
	old.produce(old.client, "out", 0, "B", "C")
	must.Get(old.admin.DeleteRecords(t.Context(), at("in", 0, 2)))(t)
	old.commit("pipeline", 3)
	s, _ := old.crashAndRestore()
	must.Equal(t, "the offset", "pipeline=2", s.committed("pipeline"))
}

// The restore aborts a transaction whose marker is lost, although all its records are there.
func TestAnOffsetGoesBackWithItsAbortedTransaction(t *testing.T) {
	old := newPipeline(t)
	client := old.Client(kgo.TransactionalID("id"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must.Succeed(t, client.BeginTransaction())
	old.produce(client, "out", 0, "B")
	old.awaitCheckpoint()
	// Journal commits now wait, so the marker of the decision stays owed.
	holder := must.Get(pgx.Connect(t.Context(), old.PostgresURL))(t)
	defer holder.Close(t.Context())
	must.Get(holder.Exec(t.Context(), `BEGIN; LOCK journal IN SHARE MODE`))(t)
	old.Exec(`UPDATE transaction_partitions SET commits = true, marker_epoch = 1`)
	old.commit("pipeline", 2)

	s, report := old.crashAndRestore()
	must.Equal(t, "aborted transactions", 1, report.Partitions[1].Aborted)
	must.Equal(t, "the offset", "pipeline=1", s.committed("pipeline"))
}

func TestTheLatestOffsetsAreRestoredIfNoRecordIsLost(t *testing.T) {
	t.Run("after a clean stop", func(t *testing.T) {
		old := newSite(t, lazy)
		old.create("in", 1, nil)
		old.produce(old.client, "in", 0, "a", "b")
		must.Succeed(t, old.admin.CommitAllOffsets(t.Context(), "pipeline", at("in", 0, 2)))
		old.Stop()
		s, _ := old.restored()
		must.Equal(t, "the offset", "pipeline=2", s.committed("pipeline"))
	})
	t.Run("once checkpoints have caught up", func(t *testing.T) {
		old := newPipeline(t)
		old.stallCheckpoints()
		old.produce(old.client, "out", 0, "B")
		old.commit("pipeline", 2)
		newest := slices.Max(must.Get(catalog.Keys(t.Context(), old.Bucket))(t))
		old.Bucket.Before(nil)
		old.awaitCheckpoint()
		brokertest.Eventually(t, "that catalog is the only one", func() bool {
			return slices.Equal(must.Get(catalog.Keys(t.Context(), old.Bucket))(t), []string{newest})
		})
		s, report := old.crashAndRestore()
		must.Equal(t, "the offset", "pipeline=2", s.committed("pipeline"))
		must.Equal(t, "the offsets' time", report.CatalogTime, report.OffsetsTime)
	})
}

func TestAMissingEarlierCatalogIsReported(t *testing.T) {
	old := newPipeline(t)
	old.stallCheckpoints()
	old.produce(old.client, "out", 0, "B")
	old.commit("pipeline", 2)
	old.Crash()
	keys := must.Get(catalog.Keys(t.Context(), old.Bucket))(t)
	must.Succeed(t, old.Bucket.Delete(t.Context(), keys[:len(keys)-1]))
	report := must.Get(restore.DryRun(t.Context(), "", old.Bucket))(t)
	if report.GroupOffsets != 1 || !report.OffsetsMayBeAhead {
		t.Errorf("the report is %+v", report)
	}
}

func TestARunningConsumerReadsTheRecordsThatTakeLostOffsets(t *testing.T) {
	old := newSite(t, eager)
	old.create("t", 1, nil)
	old.produce(old.client, "t", 0, "kept")
	old.awaitCheckpoint()
	old.stallCheckpoints()
	old.produce(old.client, "t", 0, "lost", "lost too")
	consumer := old.Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset().AtStart()}}))
	must.Equal(t, "before", "0:kept 1:lost 2:lost too", poll(t, consumer, "lost too"))
	old.Crash()
	old.Bucket.Before(nil)

	// The log has passed the consumer's position again by the time that it finds a broker.
	c := old.successor()
	must.Get(restore.Run(t.Context(), c.PostgresURL, c.Bucket))(t)
	elsewhere := attach(t, c.Start())
	elsewhere.produce(elsewhere.client, "t", 0, "x", "y", "z")
	elsewhere.Stop()
	c.Start(func(c *broker.Config) { c.Listen = []string{old.Addr} })
	must.Equal(t, "after", "1:x 2:y 3:z", poll(t, consumer, "z"))
}
