package release

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata"
)

func TestBrokerCarriesOnFromAStoredCluster(t *testing.T) { eachFixture(t, checkStoredCluster) }

// checkStoredCluster acts as an upgrade with a short pause, after which the open transaction and the groups' members go
// on.
func checkStoredCluster(t *testing.T, f fixture) {
	r := newReader(t, f.contents, f.load(t, time.Minute).Start())
	r.checkCatalog()
	r.checkMembers()
	same(t, "the offset of a batch that is sent again", f.Open.sendBatch(t, r.conn), f.Open.BatchOffset)
	for _, p := range f.Partitions {
		r.checkLog(p, p.End, p.stableEnd(), aborted)
	}
	same(t, "the offsets of the open transaction's group", r.offsets(f.Open.Group), nil)

	ok(t, f.Open.end(r.conn, true))
	for _, p := range f.Partitions {
		r.checkLog(p, p.End+r.markers(p), p.End+r.markers(p), aborted)
		r.checkAppend(p, p.End+r.markers(p))
	}
	same(t, "the offsets that the transaction committed", r.offsets(f.Open.Group), []committed{f.Open.Pending})
}

func (r reader) checkAppend(p *partition, end int64) {
	record := &kgo.Record{Topic: p.Topic, Partition: p.Index, Key: []byte("new")}
	ok(r.t,
		asAdmin(r.broker, kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(r.t.Context(), record).FirstErr())
	same(r.t, "the offset of a new record in "+p.String(), record.Offset, end)
}

// After years, the open transaction has timed out. The background jobs rewrite what they find, and must lose nothing.
func TestBrokerOpensAClusterStoredYearsAgo(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		s := f.load(t, 10*year)
		r := newReader(t, f.contents, s.Start(func(c *broker.Config) {
			c.Log.CheckpointInterval = 50 * time.Millisecond
			c.CompactionInterval = 20 * time.Millisecond
			c.Groups.ExpiryInterval = 50 * time.Millisecond
		}))
		brokertest.Eventually(t, "the transaction is over, the journal is empty, and the jobs are done", func() bool {
			return s.Int(`SELECT (SELECT count(*) FROM transaction_partitions) + (SELECT count(*) FROM journal) +
			                     (SELECT count(*) FROM objects WHERE merge_at <= now() OR unused_since <= now())`) == 0
		})
		r.broker.Stop()
		s.checkDeeply()

		r = newReader(t, f.contents, s.Start())
		r.checkCatalog()
		for _, p := range f.Partitions {
			r.checkLog(p, p.End+r.markers(p), p.End+r.markers(p), aborted, open)
		}
		same(t, "the offsets of the aborted transaction's group", r.offsets(f.Open.Group), nil)
	})
}

func (s *deployment) checkDeeply() {
	var report struct {
		VerifiedBytes int64 `json:"verified_bytes"`
		Damage        []any
	}
	ok(s.t, json.Unmarshal([]byte(must(s.varve("check", "--deep", "--json"))(s.t)), &report))
	if report.VerifiedBytes == 0 || len(report.Damage) > 0 {
		s.t.Errorf("varve check --deep reported %+v", report)
	}
}

func TestCheckFindsAStoredClusterWhole(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) { f.load(t, time.Minute).checkDeeply() })
}

func TestReplayReadsAStoredBucket(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		s := f.bucketOnly(t)
		for _, p := range f.Partitions {
			same(t, "the replay of "+p.String(), s.replay(p), p.below(min(p.Tiered, p.stableEnd()), aborted))
			same(t, "the uncommitted replay of "+p.String(), s.replay(p, "--uncommitted"), p.below(p.Tiered))
		}
	})
}

type printedPair struct {
	Key, Value  *string
	KeyBase64   []byte `json:"key_base64"`
	ValueBase64 []byte `json:"value_base64"`
}

func (p printedPair) bytes() (key, value []byte) {
	if key, value = p.KeyBase64, p.ValueBase64; p.Key != nil {
		key = []byte(*p.Key)
	}
	if p.Value != nil {
		value = []byte(*p.Value)
	}
	return key, value
}

func (s *deployment) replay(p *partition, flags ...string) (records []storedRecord) {
	args := append([]string{"replay", p.Topic, "--json", "--partition", strconv.Itoa(int(p.Index))}, flags...)
	for line := range strings.Lines(must(s.varve(args...))(s.t)) {
		var printed struct {
			printedPair
			Offset, Timestamp int64
			Headers           []printedPair
		}
		ok(s.t, json.Unmarshal([]byte(line), &printed))
		record := storedRecord{Offset: printed.Offset, Timestamp: printed.Timestamp}
		record.Key, record.Value = printed.bytes()
		for _, h := range printed.Headers {
			key, value := h.bytes()
			record.Headers = append(record.Headers, header{string(key), value})
		}
		records = append(records, record)
	}
	return records
}

// A restore reaches the last checkpoint, and aborts the open transaction.
func TestRestoreRebuildsFromAStoredBucket(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		s := f.bucketOnly(t)
		must(s.varve("restore"))(t)
		s.checkDeeply()
		r := newReader(t, f.contents, s.Start())
		r.checkCatalog()
		for _, p := range f.Partitions {
			tiered, end := *p, p.Tiered+r.markers(p)
			tiered.Records = slices.DeleteFunc(slices.Clone(p.Records),
				func(r storedRecord) bool { return r.Offset >= p.Tiered })
			r.checkLog(&tiered, end, end, aborted, open)
			r.checkAppend(p, end)
		}
	})
}

// This fails if someone edits a released migration instead of adding a new one.
func TestAStoredSchemaMigratesToTodays(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		schema := func(s *deployment) []string {
			must(metadata.Open(t.Context(), s.PostgresURL))(t).Close()
			return s.lines(`
SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default, collation_name)
  FROM information_schema.columns WHERE table_schema = 'public'
UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
UNION SELECT conrelid::regclass || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
 WHERE connamespace = 'public'::regnamespace
ORDER BY 1`)
		}
		same(t, "the schema", schema(f.load(t, time.Minute)), schema(newDeployment(t, t.TempDir())))
	})
}
