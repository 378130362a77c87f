//go:build integration

package faults

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/system/faults/history"
)

var (
	faultsFlag = flag.Int("faults", 0, "how many faults each run gets; 0 means one of each kind")
	onlyFlag   = flag.String("only", "", "inject only the faults with these comma-separated names")
	leaseFlag  = flag.Duration("lease", 2*time.Second, "the brokers' lease; a busy machine needs a longer one")
	logsFlag   = flag.String("logs", "", "a folder for the brokers' whole logs")
)

// workload is a set of clients with a checker of its own. It runs from its start until finish, or until the test ends.
type workload interface {
	// mark returns a function that says which client has made no progress since the call.
	mark() func() error
	// violations may be called at any time.
	violations() []history.Violation
	// finish stops the clients and reads back what the last checks need.
	finish()
}

var workloads = []func(*testCluster) workload{startStream, startChurn, startTransfers}

// finalChecks run on a whole cluster, once the workloads have finished.
var finalChecks = []func(*testCluster){requireBothRoutes, requirePointersAndPlans, requireNoDamage}

// setupFor derives the setup from the seed, so that the seed alone is enough to repeat a run. Odd seeds go through
// HAProxy, every third has journal buckets, every fourth merges, and every fifth keeps record bytes out of Postgres.
// Of three seeds in a row, one has no zones, one has three, and one has two.
func setupFor(seed uint64) setup {
	return setup{
		seed: seed, oneAddress: seed%2 == 1, journalBuckets: seed%3 == 1, merges: seed%4 == 0, noInline: seed%5 == 0,
		zones: [][]string{nil, threeZones, twoZones}[seed%3],
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	// Between them, seeds 4 and 5 run with and without each of HAProxy, journal buckets and inline commits.
	// Both have zones, and also clients and brokers that behave as they would without.
	seeds.RunFrom(t, 4, 2, func(t *testing.T, seed uint64) {
		t.Parallel()
		s := setupFor(seed)
		kinds := s.faults()
		if *onlyFlag != "" {
			kinds = s.named(t, strings.Split(*onlyFlag, ",")...)
		}
		run := startRun(t, s)
		for _, f := range schedule(seed, kinds, cmp.Or(*faultsFlag, len(kinds))) {
			run.suffer(f)
			run.requireNoViolation()
		}
		run.finish()
	})
}

// named returns the faults with these names, less those that do not apply to the setup.
func (s setup) named(t *testing.T, names ...string) []fault {
	unnamed := func(f fault) bool { return !slices.Contains(names, f.name) }
	known := setup{oneAddress: true, journalBuckets: true, zones: threeZones}.faults()
	if len(slices.DeleteFunc(known, unnamed)) != len(names) {
		t.Fatalf("not all of %q are in the catalog of faults", names)
	}
	return slices.DeleteFunc(s.faults(), unnamed)
}

// schedule returns count faults in a random order, in which every kind comes once before any comes again.
func schedule(seed uint64, kinds []fault, count int) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	var faults []fault
	for len(faults) < count && len(kinds) > 0 {
		for _, i := range random.Perm(len(kinds)) {
			faults = append(faults, kinds[i])
		}
	}
	return faults[:min(count, len(faults))]
}

// run is a cluster with its workloads running.
type run struct {
	*testCluster
	workloads []workload
	suffered  int
	// missing has the objects that were missing when a fault ended. A checkpoint may soon cover up their loss.
	missing []history.Violation
}

func startRun(t *testing.T, s setup) *run {
	t.Logf("seed %d, one address: %t, zones: %q, journal buckets: %t, inline commits: %t",
		s.seed, s.oneAddress, s.zones, s.journalBuckets, !s.noInline)
	r := &run{testCluster: startTestCluster(t, s)}
	r.awaitClients = r.awaitWorkloads
	t.Cleanup(r.saveLogs)
	for _, start := range workloads {
		r.workloads = append(r.workloads, start(r.testCluster))
	}
	r.awaitProgress()
	return r
}

// finish ends the workloads, and makes the last checks.
func (r *run) finish() {
	r.latePuts.take(r.t)()
	for _, w := range r.workloads {
		w.finish()
	}
	r.requireNoViolation()
	for _, check := range finalChecks {
		check(r.testCluster)
	}
}

func (r *run) saveLogs() {
	for i := 0; *logsFlag != "" && i < len(r.nodes); i++ {
		path := filepath.Join(*logsFlag, fmt.Sprintf("seed-%d-broker-%d.log", r.setup.seed, i+1))
		if err := os.WriteFile(path, []byte(r.nodes[i].Log()), 0o600); err != nil {
			r.t.Error(err)
		}
	}
}

// suffer injects a fault, and waits until all clients make progress or a check breaks.
func (r *run) suffer(f fault) {
	r.suffered++
	began := time.Now()
	r.t.Logf("%s fault %d: %s", began.Format("15:04:05.000"), r.suffered, f.name)
	// PUTs that an earlier fault has delayed land after this one, when their keys may have been used and deleted.
	land := r.latePuts.take(r.t)
	f.inject(r.testCluster)
	r.missing = append(r.missing, r.missingObjects()...)
	land()
	healed := time.Now()
	r.awaitProgress()
	r.t.Logf("  lasted %.1f s; progress %.1f s later", healed.Sub(began).Seconds(), time.Since(healed).Seconds())
}

func (r *run) awaitProgress() {
	r.awaitWhole()
	r.awaitWorkloads()
}

func (r *run) awaitWorkloads() {
	deadline := time.Now().Add(harness.Timeout)
	var checks []func() error
	for _, w := range r.workloads {
		checks = append(checks, w.mark())
	}
	for _, stuck := range checks {
		for polls := 1; stuck() != nil; polls++ {
			if polls%50 == 0 && len(r.violations()) > 0 {
				return
			}
			if time.Now().After(deadline) {
				r.t.Fatalf("no progress within %v of healing: %v", harness.Timeout, stuck())
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
	// Transaction markers always go inline. They take 78 bytes each, and have the control bit in their 23rd.
	r.inlineRows += r.count(`
SELECT count(*) FROM journal
 WHERE length(data) % 78 <> 0
    OR EXISTS (SELECT FROM generate_series(22, length(data) - 1, 78) AS i WHERE get_byte(data, i) & 32 = 0)`)
}

func (r *run) violations() (all []history.Violation) {
	for _, w := range r.workloads {
		all = append(all, w.violations()...)
	}
	return slices.Concat(all, r.missing, r.missingObjects())
}

func (r *run) requireNoViolation() {
	for _, v := range r.violations() {
		r.t.Error(v)
	}
	if r.t.Failed() {
		r.t.Fatalf("a check broke after %d faults of seed %d", r.suffered, r.setup.seed)
	}
}

func requireBothRoutes(r *testCluster) {
	var objects int64
	for _, n := range r.nodes {
		objects += n.bucket.journalPuts.Load()
	}
	if objects == 0 || r.setup.noInline != (r.inlineRows == 0) {
		r.t.Errorf("the journal was seen with %d objects and %d inline rows", objects, r.inlineRows)
	}
}
