package release

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

var newFixture = flag.String("write-fixture", "",
	"keep the fixture that TestWriteFixture writes as testdata/`NAME`, which must not exist")

// This test runs without the flag too, so that the writer of fixtures still works when a release needs it.
func TestWriteFixture(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "fixture")
	f := writeFixture(t, folder)
	checkStoredCluster(t, f)
	if *newFixture != "" && !t.Failed() {
		ok(t, keepFixture(folder, filepath.Join("testdata", *newFixture)))
	}
}

// keepFixture copies a new fixture into testdata. It fails if anything is there already, since a fixture is never
// rewritten.
func keepFixture(from, to string) error {
	if err := os.Mkdir(to, 0o755); err != nil {
		return fmt.Errorf("a fixture is never replaced, so give this one a new name: %w", err)
	}
	return os.CopyFS(to, os.DirFS(from))
}

func TestAFixtureIsNeverReplaced(t *testing.T) {
	if err := keepFixture("promised", t.TempDir()); !errors.Is(err, fs.ErrExist) {
		t.Errorf("writing into a folder that exists gave %v", err)
	}
}

// writer is the clients of a cluster that becomes a fixture.
type writer struct {
	*deployment
	contents
	broker *brokertest.Broker
	conn   *brokertest.Conn
	admin  *kadm.Client
	// stamp is the latest record's timestamp.
	stamp int64
}

func (w *writer) start(option brokertest.Option) {
	w.broker = w.Start(func(c *broker.Config) {
		c.Security.AdminUser, c.Security.AdminPassword = adminUser, adminPassword
		c.Log.CheckpointInterval, c.CompactionInterval = time.Hour, time.Hour
	}, option)
	w.conn, w.admin = dial(w.t, w.broker), kadm.NewClient(asAdmin(w.broker))
}

// writeFixture runs four brokers on a cluster, one after the other. The last one crashes.
func writeFixture(t *testing.T, folder string) fixture {
	w := &writer{
		deployment: newDeployment(t, t.TempDir()),
		stamp:      time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli(),
	}
	unchanged := func(*broker.Config) {}

	// What the first broker writes ends up in segments with objects of their own, which are then compacted or partly
	// deleted.
	w.start(unchanged)
	w.ClusterID = must(w.admin.BrokerMetadata(t.Context()))(t).Cluster
	events := w.createTopic("events", 2, map[string]string{"retention.ms": "-1"})
	ledger := w.createTopic("ledger", 1, map[string]string{"retention.ms": "-1"})[0]
	prices := w.createTopic("prices", 1, map[string]string{
		"cleanup.policy":            "compact",
		"min.cleanable.dirty.ratio": "0.01",
		"delete.retention.ms":       fmt.Sprint(century.Milliseconds()),
	})[0]
	w.createTopic("empty", 1, map[string]string{"max.message.bytes": "4096"})
	w.produceEveryCodec(events[0], "drained")
	w.produceEveryCodec(events[1], "drained")
	w.produce(prices, pair("apple", "1"), pair("pear", "2"), pair("plum", "3"), pair("fig", "4"))
	w.produce(prices, pair("apple", "5"), storedRecord{Key: []byte("plum")}, pair("quince", "6"))
	prices.Records = slices.DeleteFunc(prices.Records,
		func(r storedRecord) bool { return r.Offset == 0 || r.Offset == 2 })
	w.transact(ledger, "drained")
	w.deleteRecords(events[1], 3)
	w.broker.Stop()

	w.start(func(c *broker.Config) { c.CompactionInterval, c.GCGrace = 10*time.Millisecond, 0 })
	brokertest.Eventually(t, "the pack is rewritten and gone, and the keys are compacted", func() bool {
		return w.Int(`SELECT count(*) FROM segments WHERE first_written_at IS NULL`) == 0 &&
			int64(len(w.objects("packs/*.log"))) == w.Int(`SELECT count(*) FROM objects WHERE key LIKE 'packs/%'`) &&
			w.Int(`SELECT count(*) FROM segments WHERE generation > 0`) > 0 &&
			w.Int(`SELECT count(*) FROM partitions WHERE clean_end > 0`) > 0
	})
	w.broker.Stop()

	// What the next broker writes stays in a pack. Its last catalog holds everything but the records.
	w.start(unchanged)
	w.produceEveryCodec(events[0], "packed")
	w.produce(
		events[1],
		storedRecord{},
		storedRecord{Key: []byte{}, Value: []byte{}},
		storedRecord{
			Key:     []byte{0xff, 0},
			Value:   []byte("žluťoučký\n"),
			Headers: []header{{"twice", []byte("1")}, {"twice", nil}, {"", []byte{0xfe}}},
		},
	)
	w.produce(prices, pair("cherry", "7"))
	w.transact(ledger, "packed")
	teller := w.leaveOpen(ledger)
	w.addAccess()
	w.addGroups()
	w.broker.Stop()
	for _, p := range w.Partitions {
		p.Tiered = p.End
	}

	// What the last broker writes stays in the journal. A flush that passes the inline rate goes to an object.
	w.start(func(c *broker.Config) { c.Log.InlineRate = 64 << 10 })
	w.produce(events[0], pair("inline", "in Postgres"))
	w.produce(prices, pair("damson", "8"))
	w.send(ledger, teller, open, pair("open", "in the journal"))
	w.transact(ledger, "pending")
	w.produce(events[1], storedRecord{Key: []byte("bulk"), Value: bytes.Repeat([]byte("in the bucket. "), 1200)})
	w.produce(events[1], pair("after", "the bulk record"))
	w.broker.Crash()
	return w.save(folder)
}

func (w *writer) save(folder string) fixture {
	t := w.t
	for what, query := range map[string]string{
		"inline journal row": `journal WHERE data IS NOT NULL`,
		"journal object":     `journal WHERE objects IS NOT NULL`,
		"packed segment":     `segments WHERE object_key LIKE 'packs/%'`,
		"segment of its own": `segments WHERE object_key LIKE 'segments/%'`,
		"compacted segment":  `segments WHERE generation > 0`,
		"checkpointed abort": `aborts`,
		"pending offset":     `transaction_offsets`,
	} {
		if w.Int(`SELECT count(*) FROM `+query) == 0 {
			t.Fatalf("the fixture has no %s", what)
		}
	}
	// A session's place begins with the host's name, which the fixture should not hold.
	w.Exec(`UPDATE sessions SET place = regexp_replace(place, '^".*"', '"fixture"')`)
	w.WrittenAt = time.Now().UTC()
	ok(t, os.RemoveAll(filepath.Join(w.folder, ".uploads")))
	ok(t, os.CopyFS(filepath.Join(folder, "bucket"), os.DirFS(w.folder)))
	ok(t, os.WriteFile(filepath.Join(folder, "database.sql"), []byte(w.dump()), 0o644))
	ok(
		t,
		os.WriteFile(filepath.Join(folder, "contents.json"),
			append(must(json.MarshalIndent(w.contents, "", " "))(t), '\n'), 0o644),
	)
	return fixture{w.contents, folder}
}
