package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journalbuckets"
	"github.com/varvelog/varve/tiering/segment"
)

// journalIn sends every record to journal buckets in these folders.
func journalIn(folders ...string) brokertest.Option {
	return func(c *broker.Config) {
		c.Log.InlineRate, c.Log.JournalBuckets = 0, nil
		for _, folder := range folders {
			c.Log.JournalBuckets = append(c.Log.JournalBuckets, "file://"+folder)
		}
	}
}

func collectAtOnce(c *broker.Config) { c.CompactionInterval, c.GCGrace = 10*time.Millisecond, 0 }

func journalFiles(t *testing.T, folders ...string) (files []string) {
	for _, folder := range folders {
		files = append(files, must.Get(filepath.Glob(filepath.Join(folder, segment.JournalFolder, "*")))(t)...)
	}
	return files
}

// produceTo writes to partition 0 of "orders" until the folders have one more object each. On a busy machine, the main
// bucket may take an object first.
func produceTo(t *testing.T, b *brokertest.Broker, folders ...string) (records int64) {
	conn, want := b.Dial(), len(journalFiles(t, folders...))+min(2, len(folders))
	brokertest.Eventually(t, "an object in the journal buckets alone", func() bool {
		fallbacks := value(t, b, "varve_journal_bucket_fallbacks_total")
		produce(t, conn, "orders", 0, recordtest.Values("v"))
		records++
		return len(journalFiles(t, folders...)) >= want &&
			value(t, b, "varve_journal_bucket_fallbacks_total") == fallbacks
	})
	return records
}

func awaitRecord(t *testing.T, b *brokertest.Broker, offset int64) {
	t.Helper()
	conn := b.Dial()
	brokertest.Eventually(t, "the record", func() bool {
		return len(fetch(conn, "orders", 0, offset).RecordBatches) > 0
	})
}

// outliveObjects ends the time for which a dead broker's objects are kept for pointers that have yet to commit.
func outliveObjects(c *brokertest.Cluster) {
	c.Exec(`UPDATE journal_objects SET created_at = created_at - $1::interval`, model.JournalObjectLifetime)
}

// takeAway makes every request to a folder's bucket fail, until the returned function is called.
func takeAway(t *testing.T, folder string) (bringBack func()) {
	must.Succeed(t, os.Rename(folder, folder+".away"))
	must.Succeed(t, os.WriteFile(folder, nil, 0o600))
	return func() {
		must.Succeed(t, os.Remove(folder))
		must.Succeed(t, os.Rename(folder+".away", folder))
	}
}

func makeOld(t *testing.T, files ...string) {
	for _, file := range files {
		must.Succeed(t, os.Chtimes(file, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
}

// Race: a broker dies during a rolling restart that changes --journal-bucket, and one with other flags takes over.
func TestABrokerWithOtherJournalBucketsTakesOverAndTidiesUp(t *testing.T) {
	for name, count := range map[string]int{"none": 0, "another": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, folders := brokertest.NewCluster(t), []string{t.TempDir(), t.TempDir(), t.TempDir()}
			dying := c.Start(rarelyCheckpoint, journalIn(folders[1:]...))
			createTopic(t, dying, "orders", 1)
			records := produceTo(t, dying, folders[1:]...)
			dying.Crash()
			outliveObjects(c)

			heir := c.Start(checkpointAtOnce, collectAtOnce, journalIn(folders[:count]...))
			awaitRecord(t, heir, records-1)
			brokertest.Eventually(t, "every copy is deleted", func() bool { return journalFiles(t, folders...) == nil })
		})
	}
}

func TestABrokerThatCouldNotTakeOverDoesNotStart(t *testing.T) {
	t.Parallel()
	c, folder := brokertest.NewCluster(t, rarelyCheckpoint), t.TempDir()
	refused := func(what string, folders ...string) {
		t.Helper()
		if _, err := c.TryStart(journalIn(folders...)); err == nil ||
			!strings.Contains(err.Error(), "cannot read another broker's journal") {
			t.Fatalf("%s: got %v", what, err)
		}
	}
	writer := c.Start(journalIn(folder))
	createTopic(t, writer, "orders", 1)
	// This is how another machine sees the folder.
	must.Succeed(t, os.Rename(folder, folder+".away"))
	refused("beside an idle broker")
	must.Succeed(t, os.Rename(folder+".away", folder))

	records := produceTo(t, writer, folder)
	must.Succeed(t, os.Rename(folder, folder+".away"))
	refused("with the same URL for another bucket", folder)
	writer.Crash()
	must.Succeed(t, os.RemoveAll(folder))
	refused("after a crash")

	awaitRecord(t, c.Start(journalIn(folder+".away")), records-1)
}

func TestLosingABrokerWithItsOnlyJournalBucketStopsOnlyItsPartitions(t *testing.T) {
	t.Parallel()
	c, folder := brokertest.NewCluster(t), t.TempDir()
	dying := c.Start(rarelyCheckpoint, journalIn(folder))
	createTopic(t, dying, "orders", 1)
	records := produceTo(t, dying, folder)
	dying.Crash()
	bringBack := takeAway(t, folder)

	heir := c.Start(checkpointAtOnce, journalIn(folder))
	createTopic(t, heir, "clicks", 1)
	produce(t, heir.Dial(), "clicks", 0, recordtest.Values("v"))
	brokertest.Eventually(t, "the other topic is checkpointed", func() bool {
		return c.Int(`SELECT tiered_end FROM partitions JOIN topics t ON t.id = topic_id AND t.name = 'clicks'`) == 1
	})
	bringBack()
	awaitRecord(t, heir, records-1)
}

func TestAJournalBucketThatIsDownIsSweptOnceItIsBack(t *testing.T) {
	t.Parallel()
	c, lost, kept := brokertest.NewCluster(t), t.TempDir(), t.TempDir()
	b := c.Start(rarelyCheckpoint, journalIn(lost, kept))
	createTopic(t, b, "orders", 1)
	records := produceTo(t, b, lost, kept)
	b.Crash()
	outliveObjects(c)
	old := journalFiles(t, lost)
	makeOld(t, old...)
	stranger := filepath.Join(lost, segment.NewKeys(uuid.New()).Journal())
	young := filepath.Join(lost, segment.NewKeys(writerOf(t, old[0])).Journal()) + "-young"
	for _, file := range []string{stranger, young} {
		must.Succeed(t, os.WriteFile(file, []byte("x"), 0o600))
	}
	makeOld(t, stranger)
	bringBack := takeAway(t, lost)

	b = c.Start(checkpointAtOnce, collectAtOnce, journalIn(lost, kept))
	expect(t, b, 0, "varve_journal_bucket_up", "bucket", "file://"+lost)
	awaitRecord(t, b, records-1)
	brokertest.Eventually(t, "the other copies are collected", func() bool {
		return journalFiles(t, kept) == nil && c.Int(`SELECT count(*) FROM garbage`) == 0
	})
	warnings := must.Get(runCheck(t, c))(t).Warnings
	must.Equal(t, "the last warning", check.Unreachable, warnings[len(warnings)-1].Kind)

	bringBack()
	await(t, b, 1, "varve_journal_bucket_up", "bucket", "file://"+lost)
	brokertest.Eventually(t, "only objects that may be needed stay", func() bool {
		return len(journalFiles(t, lost)) == 2
	})
	must.Get(os.Stat(young))(t)

	// The orphan goes once it is old, and the rows of its session once that has long ended.
	makeOld(t, young)
	c.Exec(`UPDATE sessions SET lease_expires = now() - interval '4 days' WHERE fenced`)
	brokertest.Eventually(t, "only the running session has rows", func() bool {
		return c.Int(`SELECT count(DISTINCT session) FROM journal_buckets`) == 1
	})
	must.Equal(t, "objects", []string{stranger}, journalFiles(t, lost))
	orphans := must.Get(runCheck(t, c))(t).Orphans
	must.Equal(t, "check lists it", true, len(orphans) == 1 && orphans[0].JournalBucket == "file://"+lost)
}

func writerOf(t *testing.T, file string) uuid.UUID {
	writer, ok := segment.WriterOf(file)
	must.Equal(t, "a session wrote it", true, ok)
	return writer
}

func TestTheSweepSparesWhatTheJournalNeedsAndCheckMissesNoLoss(t *testing.T) {
	t.Parallel()
	c, one, other := brokertest.NewCluster(t), t.TempDir(), t.TempDir()
	b := c.Start(rarelyCheckpoint, collectAtOnce, journalIn(one, other))
	createTopic(t, b, "orders", 1)
	produceTo(t, b, one, other)
	makeOld(t, journalFiles(t, one, other)...)
	c.Exec(`UPDATE journal_buckets SET delete_failed_at = now() - interval '1 day'`)
	brokertest.Eventually(t, "a sweep", func() bool {
		return c.Int(`SELECT count(delete_failed_at) FROM journal_buckets`) == 0
	})
	brokertest.Eventually(t, "usage", func() bool {
		return c.Int(`SELECT count(*) FROM usage WHERE journal_puts > 0 AND journal_put_bytes > 0`) > 0
	})

	for damage, folder := range []string{one, other} {
		must.Succeed(t, os.RemoveAll(filepath.Join(folder, segment.JournalFolder)))
		report := must.Get(runCheck(t, c))(t)
		must.Equal(t, "damage is found", damage > 0, len(report.Damage) > 0)
	}
}

func TestARestoredClusterKeepsItsJournalBucketAndDeletesTheLeftovers(t *testing.T) {
	t.Parallel()
	old, folder := brokertest.NewCluster(t), t.TempDir()
	b := old.Start(rarelyCheckpoint, journalIn(folder))
	createTopic(t, b, "orders", 1)
	produceTo(t, b, folder)
	b.Stop()
	leftovers := journalFiles(t, folder)
	makeOld(t, leftovers...)

	c := brokertest.NewEmptyCluster(t)
	c.Bucket = buckettest.Wrap(old.Bucket)
	journal := must.Get(journalbuckets.Open(t.Context(), "", []string{"file://" + folder}))(t)
	must.Get(restore.Run(t.Context(), c.PostgresURL, c.Bucket, journal...))(t)
	b = c.Start(collectAtOnce, journalIn(folder))
	brokertest.Eventually(t, "a sweep", func() bool {
		return c.Int(`SELECT count(*) FROM claims WHERE job = 'journal buckets' AND session IS NULL`) > 0
	})
	must.Equal(t, "objects within the week", leftovers, journalFiles(t, folder))
	c.Exec(`UPDATE garbage SET queued_at = now()`)
	brokertest.Eventually(t, "the leftovers go", func() bool { return journalFiles(t, folder) == nil })
	expect(t, b, 1, "varve_journal_bucket_up")
}
