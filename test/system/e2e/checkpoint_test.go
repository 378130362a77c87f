//go:build integration

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/test/harness"
)

func TestCheckpointMovesTheLogIntoSegments(t *testing.T) {
	for _, driver := range []harness.Driver{harness.DriverMinIO, harness.DriverS3} {
		t.Run(string(driver), func(t *testing.T) {
			cluster := harness.StartServices(t,
				harness.Options{Driver: driver, Flags: []string{"--journal-inline-rate", "0", "--lease", "1s"}})
			journalRows := func() int64 { return cluster.QueryInt("SELECT count(*) FROM journal") }

			// The first broker checkpoints only when it shuts down.
			first := cluster.AddBroker("--checkpoint-interval", "1h", "--gc-grace", "1h",
				"--compaction-interval", "200ms")
			large, small := newLedger(first, "large", 1, 16_000), newLedger(first, "small", 5, 200)
			large.fill(t, first, 5000)
			small.fill(t, first, 100)
			journalObjects := cluster.MinIO.Keys("journal-objects/")
			if journalRows() == 0 || len(journalObjects) == 0 {
				t.Fatal("the journal is empty before any checkpoint")
			}
			first.Stop()
			checkIndexed(t, cluster.MinIO.Keys("segments/"), "the large segment")
			checkIndexed(t, cluster.MinIO.Keys("packs/"), "the small segments")
			if rows := journalRows(); rows > 0 {
				t.Errorf("%d journal rows outlived the checkpoint", rows)
			}
			if left := cluster.MinIO.Keys("journal-objects/"); !slices.Equal(left, journalObjects) {
				t.Errorf("%d of %d journal objects are left within the grace period", len(left), len(journalObjects))
			}

			// The second checkpoints by age, and its grace period is short.
			second := cluster.AddBroker("--checkpoint-interval", "500ms", "--gc-grace", "1s",
				"--compaction-interval", "200ms")
			large.fill(t, second, 500)
			small.fill(t, second, 100)
			second.WaitUntil("to drop the journal's rows", func() bool { return journalRows() == 0 })
			second.WaitUntil("to delete the journal's objects",
				func() bool { return len(cluster.MinIO.Keys("journal-objects/")) == 0 })

			second.Kill()
			second.Start()
			for _, log := range []*ledger{large, small} {
				checkSearchByTime(t, second, log)
				log.verify(t, second)
			}
		})
	}
}

// checkIndexed wants at least one data object among keys, and an index beside each.
func checkIndexed(t *testing.T, keys []string, what string) {
	t.Helper()
	found := false
	for _, key := range keys {
		if stem, isData := strings.CutSuffix(key, ".log"); isData {
			found = true
			if !slices.Contains(keys, stem+".index") {
				t.Errorf("%s has no index", key)
			}
		}
	}
	if !found {
		t.Errorf("no object holds %s; found only %q", what, keys)
	}
}

// checkSearchByTime asks for the times of some records, and for the instants just before them.
func checkSearchByTime(t *testing.T, broker *harness.Broker, log *ledger) {
	t.Helper()
	admin, end := kadm.NewClient(broker.Client()), log.sent[0]
	for _, want := range []int64{0, 1, end / 3, end / 2, end - 7, end - 1} {
		at := log.record(0, want).Timestamp.UnixMilli()
		for _, asked := range []int64{at - 1, at} {
			found, err := admin.ListOffsetsAfterMilli(harness.Context(t), asked, log.topic)
			if err := errors.Join(err, found.Error()); err != nil || len(found[log.topic]) != len(log.sent) {
				t.Fatalf("search %s by time: %v, %v", log.topic, found, err)
			}
			for partition, got := range found[log.topic] {
				if got.Offset != want || got.Timestamp != at {
					t.Errorf("%s/%d at time %d: offset %d of time %d, want %d of %d", log.topic, partition, asked,
						got.Offset, got.Timestamp, want, at)
				}
			}
		}
	}
}
