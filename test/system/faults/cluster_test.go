//go:build integration

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/test/harness"
)

const (
	brokerCount        = 3
	gcGrace            = 3 * time.Second
	checkpointInterval = 1500 * time.Millisecond
	compactionInterval = time.Second
)

// brokerFlags make everything happen often under a light load: checkpoints, both journal routes, evictions, reads from
// the bucket, deletions.
var brokerFlags = []string{
	"--checkpoint-interval", checkpointInterval.String(), "--journal-inline-rate", "1MiB",
	"--disk-budget", "8MiB", "--cache-size", "2MiB",
	"--compaction-interval", compactionInterval.String(), "--gc-grace", gcGrace.String(),
}

// trustStorage is needed because Postgres runs without fsync here.
const trustStorage = "--trust-postgres-storage"

// setup is what differs between runs.
type setup struct {
	seed       uint64
	oneAddress bool
	// zones has each broker's zone, or is empty.
	zones []string
	// binary replaces the build of this checkout.
	binary string
	// released says that binary is the last release, which lacks the newer flags.
	released bool
	// noInline keeps record bytes out of Postgres.
	noInline bool
	// journalBuckets gives the brokers three journal buckets.
	journalBuckets bool
	// merges makes the sweeps so frequent that segments are merged within a run, since a merge waits for 60 of them.
	merges bool
	// heavyInterval, if set, is how often the heavy producer writes a record.
	heavyInterval time.Duration
}

// node is a broker with its own proxy for each thing that it talks to.
type node struct {
	*harness.Broker
	name string
	zone string
	// released says that it runs the last release.
	released bool
	postgres *link
	// peers carries what other brokers pass on to this one.
	peers  *link
	bucket *bucketProxy
}

// newFlags returns those of the broker's flags that the last release lacks.
func (n *node) newFlags() []string {
	if n.zone == "" {
		return []string{trustStorage}
	}
	return []string{trustStorage, "--zone=" + n.zone}
}

// Kill is harness.Broker.Kill, after which the peers' way to the broker refuses connections as its own port does.
func (n *node) Kill() {
	n.Broker.Kill()
	n.peers.refuse()
}

// Launch is harness.Broker.Launch, and lets peers reach the broker again.
func (n *node) Launch() {
	n.peers.heal()
	n.Broker.Launch()
}

// Start is Launch, and waits until the broker is ready.
func (n *node) Start() {
	n.Launch()
	n.WaitReady()
}

// testCluster is a cluster whose every connection a fault can break. Only the test's goroutine may call its methods.
type testCluster struct {
	t       *testing.T
	setup   setup
	random  *rand.Rand
	cluster *harness.Cluster
	nodes   []*node

	primary, standby *pgtest.Server
	replication      *link
	firstPrimary     string
	conn             *pgx.Conn
	// inlineRows adds up the inline journal rows that were seen after each fault.
	inlineRows int64

	// putsAreSlow makes the pipelined producer give up on its bursts, and abandonedBursts counts those.
	putsAreSlow     atomic.Bool
	abandonedBursts atomic.Int64
	latePuts        latePuts

	// clients counts those that have been given a zone.
	clients atomic.Int64
	// awaitClients waits until every client has made progress, or a check has broken.
	awaitClients func()
}

func startTestCluster(t *testing.T, s setup) *testCluster {
	flags := append([]string{"--lease", leaseFlag.String()}, brokerFlags...)
	if s.merges {
		flags = append(flags, "--compaction-interval", "100ms")
	}
	if s.noInline {
		flags = append(flags, "--journal-inline-rate", "0")
	}
	c := harness.StartServices(t, harness.Options{
		OneAddress: s.oneAddress, Flags: flags,
		// Only processes crash here, so the page cache is as good as a disk.
		PostgresSettings: map[string]string{"fsync": "off", "shared_buffers": "32MB", "wal_keep_size": "128MB"},
	})
	r := &testCluster{
		t:            t,
		setup:        s,
		random:       rand.New(rand.NewPCG(s.seed, 1)),
		cluster:      c,
		primary:      c.Postgres,
		firstPrimary: c.Postgres.Addr(),
	}
	r.replication = startLink(t, r.primary.Addr())
	r.standby = r.primary.StartStandby(r.replication.addr)
	for i := 0; s.journalBuckets && i < len(journalBuckets); i++ {
		if err := c.MinIO.Client.MakeBucket(t.Context(), journalBuckets[i], minio.MakeBucketOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	for i := range brokerCount {
		n := &node{
			released: s.released,
			name:     fmt.Sprint("broker ", i+1),
			postgres: startLink(t, r.primary.Addr()),
			bucket:   startBucketProxy(t, c.MinIO.Addr),
		}
		driver := []harness.Driver{harness.DriverMinIO, harness.DriverS3}[i%2]
		n.Broker = c.NewBroker("--postgres", r.postgresURL(n.postgres.addr),
			"--bucket", driver.URL(n.bucket.addr, harness.BucketName))
		for i := 0; s.journalBuckets && i < len(journalBuckets); i++ {
			n.Args = append(n.Args, "--journal-bucket", driver.URL(n.bucket.addr, journalBuckets[i]))
		}
		if len(s.zones) > 0 {
			n.zone = s.zones[i]
		}
		if !s.released {
			n.Args = append(n.Args, n.newFlags()...)
		}
		n.peers = startLink(t, n.PeerAddr)
		n.Args, n.PipeLog = append(n.Args, "--peer-advertise", n.peers.addr), true
		if s.binary != "" {
			n.Program = s.binary
		}
		r.nodes = append(r.nodes, n)
		n.Launch()
	}
	r.awaitWhole()
	if s.oneAddress {
		c.Balancer.Start(c.Brokers...)
	}
	return r
}

// postgresURL returns the URL of the cluster's database, as reached at addr.
func (r *testCluster) postgresURL(addr string) string {
	return strings.Replace(r.cluster.PostgresURL, r.firstPrimary, addr, 1)
}

// connect returns a connection to the primary.
func (r *testCluster) connect(ctx context.Context) *pgx.Conn {
	r.t.Helper()
	if r.conn == nil || r.conn.Ping(ctx) != nil {
		conn, err := pgx.Connect(ctx, r.postgresURL(r.primary.Addr()))
		if err != nil {
			r.t.Fatal(err)
		}
		r.t.Cleanup(func() { _ = conn.Close(context.Background()) })
		r.conn = conn
	}
	return r.conn
}

// queryColumn runs a query that gives one column on the primary.
func queryColumn[T any](r *testCluster, sql string, args ...any) []T {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Timeout)
	defer cancel()
	rows, _ := r.connect(ctx).Query(ctx, sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		r.t.Fatalf("%s: %v", sql, err)
	}
	return values
}

// count runs a query that gives one number on the primary.
func (r *testCluster) count(sql string, args ...any) int64 {
	r.t.Helper()
	return queryColumn[int64](r, sql, args...)[0]
}

// setBucketFault applies a fault to every broker's requests, in place of the last. The zero value heals.
func (r *testCluster) setBucketFault(m bucketFault) {
	for _, n := range r.nodes {
		n.bucket.set(m)
	}
}

// await is harness.Eventually for a condition that is costly to test.
func (r *testCluster) await(what string, done func() bool) {
	r.t.Helper()
	harness.Eventually(r.t, what, func() bool {
		if done() {
			return true
		}
		time.Sleep(80 * time.Millisecond)
		return false
	})
}

// awaitWhole waits until every broker serves and leads partitions.
func (r *testCluster) awaitWhole() {
	r.t.Helper()
	for _, n := range r.nodes {
		n.WaitReady()
	}
	r.await("partitions to spread over every broker", func() bool {
		return r.count(`
SELECT count(*) FROM sessions s WHERE NOT fenced AND node_id IS NOT NULL AND lease_expires > now()
   AND (EXISTS (SELECT FROM partitions WHERE leader = s.id) OR NOT EXISTS (SELECT FROM partitions))`) == brokerCount
	})
}

// awaitReplaced waits until others have fenced the node and taken all its partitions.
func (r *testCluster) awaitReplaced(n *node) {
	r.t.Helper()
	r.await(n.name+" to be replaced", func() bool {
		return r.count(`
SELECT count(*) FROM sessions s
 WHERE peer_address = $1 AND (NOT fenced OR EXISTS (SELECT FROM partitions WHERE leader = s.id))`, n.peers.addr) == 0
	})
}

func (r *testCluster) anyNode() *node { return r.nodes[r.random.IntN(len(r.nodes))] }

func (r *testCluster) shuffledNodes() []*node {
	nodes := slices.Clone(r.nodes)
	r.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

func (r *testCluster) coin() bool { return r.random.IntN(2) == 0 }

// linger lets a fault last, for a seeded time between d/2 and d.
func (r *testCluster) linger(d time.Duration) {
	time.Sleep(d/2 + time.Duration(r.random.Int64N(int64(d/2))))
}

// newClient returns a client that retries soon, and so meets more of each fault. Any goroutine may call it.
func (r *testCluster) newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(r.cluster.Seeds()...),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.MetadataMinAge(200 * time.Millisecond),
		// Without this, a broker that is killed during a connection's first request would fail all buffered records.
		kgo.AlwaysRetryEOF(),
		r.nextWhereabouts(),
	}, options...)...)
	if err != nil {
		panic(err) // Only the options can be at fault.
	}
	return client
}
