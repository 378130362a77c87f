//go:build integration

package faults

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/test/harness"
)

// fault is one way to break a cluster. inject breaks it, makes sure that the damage had an effect, and heals it.
type fault struct {
	name   string
	inject func(*testCluster)
}

// catalog lists the faults that apply to every cluster.
var catalog = []fault{
	{"kill", kill},
	{"freeze", freeze},
	{"rolling-restart", rollingRestart},
	{"scale", scale},
	{"stop-all", stopAll},
	{"cut-from-postgres", cutFromPostgres},
	{"cut-from-bucket", func(r *testCluster) { troubleBucket(r, unreachable, r.anyNode()) }},
	{"cut-from-peers", cutFromPeers},
	{"postgres-crash", crashPostgres},
	{"postgres-failover", failOver},
	{"lost-commit-reply", loseCommitReplies},
	{"slow-put", slowPuts},
	{"lost-put", func(r *testCluster) { troubleBucket(r, losePut, r.nodes...) }},
	{"late-put", func(r *testCluster) { troubleBucket(r, bucketFault{isPut, r.latePuts.delay}, r.nodes...) }},
	{"lost-put-reply", func(r *testCluster) { troubleBucket(r, losePutReply, r.nodes...) }},
	{"bucket-503", func(r *testCluster) { troubleBucket(r, slowDown, r.nodes...) }},
	{"bucket-stall", func(r *testCluster) { troubleBucket(r, stall, r.nodes...) }},
	{"bucket-cut-bodies", func(r *testCluster) { troubleBucket(r, cutBody, r.nodes...) }},
	{"no-checkpoints", outlastGrace},
	{"full-disk", fillDisk},
	{"damaged-hot-segment", damageHotSegments},
}

// faults returns the faults that apply to a cluster with this setup.
func (s setup) faults() []fault {
	kinds := slices.Clone(catalog)
	if s.oneAddress || len(s.zones) > 0 {
		kinds = append(kinds, fault{"lost-peer-reply", losePeerReplies})
	}
	if len(s.zones) > 0 {
		kinds = append(kinds, fault{"lost-pointer-reply", losePointerReplies}, fault{"lost-zone", loseZone})
	}
	if s.journalBuckets {
		kinds = append(kinds, fault{"lost-journal-bucket", loseJournalBucket})
	}
	return kinds
}

// kill kills a broker and deletes its disk, while commits are on their way to or from Postgres. Either the process
// alone dies, and its peers may fence it early, or the whole machine falls silent.
func kill(r *testCluster) {
	n, inReplies := r.anyNode(), r.coin()
	n.postgres.set(holdIf(func(c chunk) bool { return c.isReply == inReplies }))
	r.linger(300 * time.Millisecond)
	if r.coin() {
		n.Kill()
	} else {
		n.peers.set(always(hold))
		n.Broker.Kill()
	}
	n.postgres.cut()
	n.postgres.heal()
	if r.coin() {
		r.awaitReplaced(n)
	}
	n.Start()
}

func holdIf(held func(chunk) bool) policy {
	return func(c chunk) verdict {
		if held(c) {
			return hold
		}
		return deliver
	}
}

func freeze(r *testCluster) {
	n := r.anyNode()
	n.Pause()
	r.awaitReplaced(n)
	r.linger(400 * time.Millisecond)
	comeBackUnaware(r, n, n.Resume)
}

// cutFromPostgres may also close the broker's port, so that its peers take it for dead and fence it early.
func cutFromPostgres(r *testCluster) {
	n := r.anyNode()
	if r.coin() {
		n.peers.refuse()
	}
	if r.coin() {
		n.postgres.cut()
	} else {
		n.postgres.set(always(hold))
	}
	r.awaitReplaced(n)
	r.linger(400 * time.Millisecond)
	comeBackUnaware(r, n, n.peers.heal)
}

// comeBackUnaware lets a fenced broker continue in the worst order: its writes reach Postgres before it learns that it
// has been fenced.
func comeBackUnaware(r *testCluster, n *node, wake func()) {
	n.postgres.set(holdIf(func(c chunk) bool { return c.ofLease }))
	wake()
	r.linger(500 * time.Millisecond)
	n.postgres.heal()
}

func rollingRestart(r *testCluster) {
	for _, n := range r.shuffledNodes() {
		n.Stop()
		n.Start()
	}
}

// scale stops two of the three brokers at once, and starts them again.
func scale(r *testCluster) {
	restartTogether(r, r.shuffledNodes()[1:])
}

// stopAll stops every broker, so that nothing is left but the database and the bucket.
func stopAll(r *testCluster) { restartTogether(r, r.nodes) }

func restartTogether(r *testCluster, nodes []*node) {
	for _, n := range nodes {
		n.Terminate()
		r.linger(30 * time.Millisecond)
	}
	for _, n := range nodes {
		n.WaitStopped()
	}
	if len(nodes) == len(r.nodes) {
		requireAllInBucket(r)
	}
	r.linger(600 * time.Millisecond)
	for _, n := range nodes {
		n.Launch()
	}
}

func requireAllInBucket(r *testCluster) {
	if left := r.count(`SELECT count(*)` + untieredSQL); left > 0 {
		r.t.Errorf("all brokers stopped cleanly, and %d ranges of the journal are not in the bucket", left)
	}
}

// cutFromPeers breaks the connections between all brokers, or only those that forward requests to one of them.
func cutFromPeers(r *testCluster) {
	ways := []func(*link){(*link).cut, (*link).refuse, func(l *link) { l.set(always(hold)) }}
	nodes, cut := r.shuffledNodes(), ways[r.random.IntN(len(ways))]
	if r.coin() {
		nodes = nodes[:1]
	}
	for _, n := range nodes {
		cut(n.peers)
		defer n.peers.heal()
	}
	r.linger(2 * time.Second)
}

// losePeerReplies lets forwarded requests take effect, and breaks some of their streams when the answer comes.
func losePeerReplies(r *testCluster) {
	var lost atomic.Int64
	for _, n := range r.nodes {
		n.peers.set(func(c chunk) verdict {
			if c.isReply && len(c.data) > 0 && rand.N(8) == 0 {
				lost.Add(1)
				return reset
			}
			return deliver
		})
		defer n.peers.heal()
	}
	r.linger(1500 * time.Millisecond)
	harness.Eventually(r.t, "replies to be lost", func() bool { return lost.Load() >= 10 })
}

func crashPostgres(r *testCluster) {
	r.primary.Crash()
	r.linger(2 * *leaseFlag)
	r.primary.Restart()
}

// failOver loses a primary that has commits which its standby never got. A broker that disconnects while such a commit
// waits for the standby makes the commit visible on the primary, and must not trust it.
func failOver(r *testCluster) {
	r.replication.set(always(hold))
	r.linger(300 * time.Millisecond)
	for _, n := range r.nodes {
		n.postgres.cut()
		n.postgres.heal()
	}
	r.linger(500 * time.Millisecond)
	r.primary.Crash()
	r.replication.cut()

	r.primary = r.standby
	r.primary.Promote()
	r.replication.retarget(r.primary.Addr())
	r.replication.heal()
	for _, n := range r.nodes {
		n.postgres.retarget(r.primary.Addr())
	}
	r.standby = r.primary.StartStandby(r.replication.addr)
}

// loseCommitReplies drops some of the answers that say that a write has committed, while partitions and groups move.
func loseCommitReplies(r *testCluster) {
	var lost atomic.Int64
	lossy := func(c chunk) verdict {
		for _, tag := range []string{"INSERT 0 ", "COMMIT\x00", "UPDATE "} {
			if c.isReply && bytes.Contains(c.data, []byte(tag)) && rand.N(4) == 0 {
				lost.Add(1)
				return reset
			}
		}
		return deliver
	}
	for _, n := range r.nodes {
		n.postgres.set(lossy)
	}
	r.linger(time.Second)
	leaver := r.anyNode()
	leaver.Stop()
	harness.Eventually(r.t, "replies to be lost", func() bool { return lost.Load() >= 10 })
	for _, n := range r.nodes {
		n.postgres.heal()
	}
	leaver.Start()
}

// slowPuts lasts until the pipelined producer has given up on a burst whose upload is still to land.
func slowPuts(r *testCluster) {
	before := r.abandonedBursts.Load()
	r.setBucketFault(slowPut)
	defer r.setBucketFault(bucketFault{})
	r.putsAreSlow.Store(true)
	defer r.putsAreSlow.Store(false)
	r.linger(1500 * time.Millisecond)
	harness.Eventually(r.t, "a producer to time out", func() bool { return r.abandonedBursts.Load() > before })
}

// troubleBucket applies a fault to the nodes' requests to the bucket. It may also kill a broker meanwhile, so that a
// takeover meets the fault.
func troubleBucket(r *testCluster, m bucketFault, nodes ...*node) {
	harmed := func() (count int64) {
		for _, n := range nodes {
			count += n.bucket.harmed.Load()
		}
		return count
	}
	before := harmed()
	for _, n := range nodes {
		n.bucket.set(m)
	}
	r.linger(1500 * time.Millisecond)
	harness.Eventually(r.t, "a request to the bucket to suffer", func() bool { return harmed() > before })
	if victim := r.anyNode(); r.coin() {
		victim.Kill()
		r.awaitReplaced(victim)
		r.linger(400 * time.Millisecond)
		defer victim.Start()
	}
	for _, n := range nodes {
		n.bucket.heal()
	}
}

// logsAgain returns a test of whether the node has logged text since this call.
func (n *node) logsAgain(text string) func() bool {
	before := strings.Count(n.Log(), text)
	return func() bool { return strings.Count(n.Log(), text) > before }
}

func fillDisk(r *testCluster) {
	n := r.anyNode()
	refused := n.logsAgain(`service="local disk" error=`)
	// The limit is less than a batch, so that each write stops partway.
	restore := n.LimitFileSize(50)
	r.await("the disk to refuse a write", refused)
	r.linger(1500 * time.Millisecond)
	restore()
}

// damageHotSegments spoils a broker's files until it finds that one of them held records that are in no segment yet.
func damageHotSegments(r *testCluster) {
	n, truncate := r.anyNode(), r.coin()
	// The amount of noise needed varies from run to run, so it has a source of its own. Otherwise a seed would not fix
	// the rest of the schedule.
	noise := rand.NewChaCha8([32]byte{byte(r.random.Uint32())})
	noticed := n.logsAgain("rebuilding a partition")
	r.await("damage to be noticed", func() bool {
		paths, _ := filepath.Glob(filepath.Join(n.DataDir, "varve-hot", "*.hot")) // The pattern is valid.
		for _, path := range paths {
			// The broker may evict a file at any time.
			if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
				spoil(file, truncate, noise)
				_ = file.Close()
			}
		}
		return noticed()
	})
}

func spoil(file *os.File, truncate bool, noise *rand.ChaCha8) {
	info, err := file.Stat()
	switch {
	case err != nil || info.Size() == 0:
	case truncate:
		_ = file.Truncate(info.Size() / 2)
	default:
		garbage := make([]byte, min(16, info.Size()))
		for range 20 {
			_, _ = noise.Read(garbage)
			_, _ = file.WriteAt(garbage, rand.New(noise).Int64N(info.Size()-int64(len(garbage))+1))
		}
	}
}
