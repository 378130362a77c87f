//go:build integration && linux

package compare

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// These are the distances of a bucket like S3, and of a journal bucket like S3 Express.
var (
	farAway = harness.Delays{Put: 100 * time.Millisecond, Get: 30 * time.Millisecond}
	nearby  = harness.Delays{Put: 5 * time.Millisecond, Get: 5 * time.Millisecond}
)

// setup is how a scenario's Varve differs from brokers that talk straight to their bucket, with default flags.
type setup struct {
	delays harness.Delays
	// journalBuckets adds so many stores of the same kind, nearby.
	journalBuckets int
	flags          []string
	// network, if it is not nil, puts the brokers in zones. The stand-in then keeps its records, for them to read.
	network *network
}

// store is the server of a bucket: MinIO or the stand-in.
type store interface{ Requests() map[harness.Kind]int }

// varveSystem is new brokers on a new database and a new bucket, so that no run inherits another's merges or garbage.
type varveSystem struct {
	t          testing.TB
	brokers    []*harness.Broker
	database   *pgx.Conn
	postmaster int
	// stores has the bucket's server, and then those of the journal buckets. minIOs has those of them that are MinIO.
	stores []store
	minIOs []*harness.MinIO
	// delay is the proxy, if any, in front of the store that takes the journal objects.
	delay   *harness.Delay
	network *network
	// These are the CPU and the peak of memory of the processes that a restart has ended.
	formerCPU  float64
	formerPeak int64
}

func startVarve(t testing.TB, b *environment, side report.Side, brokers int, s setup) *varveSystem {
	v := &varveSystem{t: t, network: s.network}
	postgresURL := b.postgres.URL(t)
	parsed, err := url.Parse(postgresURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// This also has Postgres make its checkpoint now, between runs.
		if _, err := b.admin.Exec(context.Background(), "DROP DATABASE "+parsed.Path[1:]+" WITH (FORCE)"); err != nil {
			t.Error(err)
		}
	})
	v.database = connect(t, postgresURL)
	v.postmaster = query[int](t, v.database, `SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::int`)
	if v.network != nil {
		parsed.Host = startCountingProxy(t, parsed.Host, &v.network.postgres)
		postgresURL = parsed.String()
	}
	flags := []string{"--postgres", postgresURL, "--bucket", v.addBucket(side, s.delays), "--group-initial-delay", "0s"}
	for range s.journalBuckets {
		flags = append(flags, "--journal-bucket", v.addBucket(side, nearby))
	}
	if *profileDir != "" {
		flags = append(flags, "--pprof")
	}
	flags = slices.Concat(flags, s.flags, strings.Fields(*varveFlags))
	for range brokers {
		v.brokers = append(v.brokers, harness.NewBroker(t, "serve", flags...))
	}
	if v.network != nil {
		v.network.attach(t, v.brokers)
	}
	// The first broker starts alone and migrates the database. The others would poll for that only once a second.
	v.brokers[0].Start()
	v.launch(v.brokers[1:])
	return v
}

// addBucket starts a store, and returns its URL. Journal objects go to the one that is added last.
func (v *varveSystem) addBucket(side report.Side, delays harness.Delays) string {
	var addr string
	if side == report.Varve {
		server := harness.StartMinIO(v.t)
		addr, v.stores, v.minIOs = server.Addr, append(v.stores, server), append(v.minIOs, server)
	} else {
		server := startStandIn(v.t, v.network != nil)
		addr, v.stores = server.addr, append(v.stores, server)
	}
	if delays != (harness.Delays{}) {
		v.delay = harness.StartDelay(v.t, addr, delays)
		addr = v.delay.Addr
	}
	return bucketURL(addr)
}

func bucketURL(addr string) string { return harness.Driver(*driverFlag).URL(addr, harness.BucketName) }

func (v *varveSystem) launch(brokers []*harness.Broker) {
	for _, broker := range brokers {
		broker.Launch()
	}
	for _, broker := range brokers {
		broker.WaitReady()
	}
	// Placement has settled when every broker names all the others, and no broker leads more than its share.
	for _, broker := range v.brokers {
		client := broker.Client()
		broker.WaitUntil("to see an even layout", func() bool {
			layout, err := kmsg.NewPtrMetadataRequest().RequestWith(v.t.Context(), client.SeedBrokers()[0])
			return err == nil && len(layout.Brokers) == len(v.brokers) && even(layout)
		})
		client.Close()
	}
}

func even(layout *kmsg.MetadataResponse) bool {
	led, total := map[int32]int{}, 0
	for _, topic := range layout.Topics {
		for _, partition := range topic.Partitions {
			if partition.ErrorCode != 0 {
				return false
			}
			led[partition.Leader]++
			total++
		}
	}
	for _, count := range led {
		if count > (total+len(layout.Brokers)-1)/len(layout.Brokers) {
			return false
		}
	}
	return true
}

func (v *varveSystem) seeds() (addrs []string) {
	for _, broker := range v.brokers {
		addrs = append(addrs, broker.Addr)
	}
	return addrs
}

func (v *varveSystem) processes() (all []*harness.Process) {
	for _, broker := range v.brokers {
		all = append(all, broker.Process)
	}
	return all
}

func (v *varveSystem) peakBytes() int64 { return max(v.formerPeak, peakOf(v.processes())) }

func (v *varveSystem) resetPeak() {
	v.formerPeak = 0
	resetPeakRSS(v.t, pidsOf(v.processes())...)
}

func (v *varveSystem) brokerCPU() float64 {
	return v.formerCPU + cpuSeconds(v.t, pidsOf(v.processes())...)
}

// requests returns how many requests of each kind the stores have had, and their sum.
func (v *varveSystem) requests() (byKind map[harness.Kind]int, all int) {
	byKind = map[harness.Kind]int{}
	for _, s := range v.stores {
		for kind, count := range s.Requests() {
			byKind[kind] += count
			all += count
		}
	}
	return byKind, all
}

// journalPuts returns how many PUTs of journal objects have been sent since an instant, and the times of those that
// were answered, in milliseconds.
func (v *varveSystem) journalPuts(since time.Time) (sent float64, times report.Samples) {
	if v.delay == nil {
		return 0, nil
	}
	for _, put := range v.delay.PutsSince(since) {
		if isJournalObject(put.Path) {
			if sent++; put.Took > 0 {
				times = append(times, put.Took.Seconds()*1000)
			}
		}
	}
	return sent, times
}

func (v *varveSystem) counters() report.Figures {
	requests, all := v.requests()
	totals := report.Figures{
		report.BrokerCPU:          v.brokerCPU(),
		report.PostgresCPU:        familyCPUSeconds(v.postmaster),
		report.Puts:               float64(requests[harness.Put] + requests[harness.List]),
		report.Gets:               float64(requests[harness.Get]),
		report.RequestsOfAllKinds: float64(all),
		// Only a Postgres transaction that writes takes a transaction id, so the ids count the commits.
		report.Commits: query[float64](v.t, v.database, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::float8"),
		report.WALMiB:  query[float64](v.t, v.database, "SELECT (pg_current_wal_lsn() - '0/0')::float8") / (1 << 20),
	}
	if v.delay != nil {
		totals[report.JournalPuts], _ = v.journalPuts(time.Time{})
	}
	for _, server := range v.minIOs {
		totals[report.MinIOCPU] += cpuSeconds(v.t, server.PID())
	}
	if v.network != nil {
		maps.Copy(totals, v.zoneCounters())
	}
	return totals
}

// zoneCounters returns the totals that only a cluster in zones has.
func (v *varveSystem) zoneCounters() report.Figures {
	totals := v.network.counters()
	totals[report.InlineMB] = v.sum(`varve_journal_bytes_total{route="inline"}`) / 1e6
	for _, s := range v.stores {
		for counted, total := range s.(*standIn).journalCounters() {
			totals[counted] += total
		}
	}
	return totals
}

// checkpoint makes the next checkpoint come early, by closing the topic's segments.
func (v *varveSystem) checkpoint(topic *topic) {
	withClient(v.t, v, func(client *kgo.Client) error {
		closeNow := []kadm.AlterConfig{{Name: "segment.ms", Value: new("1")}}
		answers, err := kadm.NewClient(client).AlterTopicConfigs(harness.Context(v.t), closeNow, topic.name)
		if err != nil {
			return err
		}
		return answers[0].Err
	})
	v.awaitUpload(topic)
}

func (v *varveSystem) awaitUpload(topic *topic) {
	const uploaded = "SELECT sum(tiered_end)::bigint FROM partitions JOIN topics " +
		"ON topics.id = topic_id WHERE name = $1"
	harness.Eventually(v.t, "the last checkpoint", func() bool {
		// The pause grows with the partitions, because polling many rows often would be counted as Varve's use of
		// Postgres.
		time.Sleep(time.Duration(topic.partitions) * 20 * time.Microsecond)
		return query[int64](v.t, v.database, uploaded, topic.name) >= topic.records
	})
}

// checkpoints returns how many the brokers have made between them.
func (v *varveSystem) checkpoints() float64 { return v.sum("varve_checkpoint_duration_seconds_count") }

// sum adds up one series of all the brokers' metrics.
func (v *varveSystem) sum(series string) (total float64) {
	for _, broker := range v.brokers {
		total += metric(v.t, broker, series)
	}
	return total
}

// restart starts the brokers again with more flags, which empties their disks and caches.
func (v *varveSystem) restart(flags ...string) {
	v.formerCPU, v.formerPeak = v.brokerCPU(), v.peakBytes()
	for _, broker := range v.brokers {
		broker.Terminate()
	}
	for _, broker := range v.brokers {
		broker.WaitStopped()
		broker.Args = append(broker.Args, flags...)
	}
	v.launch(v.brokers)
}

func (v *varveSystem) chill() {
	v.restart("--bucket", bucketURL(harness.StartDelay(v.t, v.minIOs[0].Addr, farAway).Addr))
	evict(v.t, v.minIOs[0].Dir)
}

// finishBackgroundWork has the brokers do at once the rewrites that would come within a year, and waits for the last.
func (v *varveSystem) finishBackgroundWork() {
	const (
		passAYear = `
WITH aged AS (UPDATE segments SET written_at = written_at - interval '1 year',
                                  first_written_at = first_written_at - interval '1 year')
UPDATE objects SET merge_at = 'epoch'`
		nothingIsDue = "SELECT NOT EXISTS (SELECT FROM objects WHERE merge_at <= now() OR unused_since IS NOT NULL)"
	)
	must.Get(v.database.Exec(v.t.Context(), passAYear))(v.t)
	v.restart("--compaction-interval", "20ms")
	harness.Eventually(v.t, "the last rewrite", func() bool { return query[bool](v.t, v.database, nothingIsDue) })
}

func (*varveSystem) clear([]*topic) {}
