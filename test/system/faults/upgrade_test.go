//go:build integration && upgrade

package faults

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/varvelog/varve/test/harness"
)

var (
	fromFlag       = flag.String("from", "6915473", "the commit of the release to upgrade from")
	fromBinaryFlag = flag.String("from-binary", "", "a build of that release, to spare building it")
)

// TestUpgrade replaces the brokers of the last release one at a time, under a load that keeps both kinds of broker
// writing journal objects. While they run side by side, each kind is killed with records in such objects. At the end,
// the schema comes to refuse the last release. The new brokers have zones, and the clients name theirs throughout.
func TestUpgrade(t *testing.T) {
	released := *fromBinaryFlag
	if released == "" {
		released = buildRelease(t)
	}
	for _, seed := range []uint64{1, 2} {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			// The heavy producer writes over 4 MB/s, which is four times the inline budget.
			u := &upgrade{releasedBinary: released, takeovers: map[takeover]int64{}, run: startRun(t, setup{
				seed: seed, oneAddress: seed%2 == 1, binary: released, released: true,
				heavyInterval: 60 * time.Millisecond, zones: threeZones,
			})}
			last := u.nodes[len(u.nodes)-1]
			for _, n := range u.nodes[:len(u.nodes)-1] {
				u.survive(u.replace(n, false), u.killWithObjects(n), u.killWithObjects(last))
				u.survive(schedule(seed, u.setup.named(t, "kill", "freeze", "rolling-restart"), 3)...)
			}
			// Until the schema refuses the last release, a broker can go back to it.
			u.survive(u.replace(last, false), u.replace(last, true), u.replace(last, false))
			u.survive(fault{"start the last release once it is refused", func(*testCluster) { u.requireRefusal(last) }})

			t.Logf("partitions taken over with records in journal objects: %+v", u.takeovers)
			if u.takeovers[takeover{fromReleased: true}] == 0 || u.takeovers[takeover{toReleased: true}] == 0 {
				t.Error("each kind of broker should have taken over such partitions from the other")
			}
			u.finish()
		})
	}
}

// upgrade is a run whose brokers change between the last release and this checkout.
type upgrade struct {
	*run
	releasedBinary string
	// takeovers counts the partitions that moved after a kill, while some of their records were only in objects.
	takeovers map[takeover]int64
}

type takeover struct{ fromReleased, toReleased bool }

func (u *upgrade) survive(faults ...fault) {
	for _, f := range faults {
		u.suffer(f)
		u.requireNoViolation()
	}
}

func (u *upgrade) install(n *node, released bool) {
	n.released, n.Program = released, u.releasedBinary
	n.Args = slices.DeleteFunc(n.Args, func(arg string) bool { return slices.Contains(n.newFlags(), arg) })
	if !released {
		n.Program, n.Args = harness.Binary(u.t), append(n.Args, n.newFlags()...)
	}
}

// replace restarts a broker as the last release, or as this checkout.
func (u *upgrade) replace(n *node, released bool) fault {
	return fault{fmt.Sprintf("replace %s, with the last release: %t", n.name, released), func(*testCluster) {
		n.Stop()
		u.install(n, released)
		n.Start()
	}}
}

// killWithObjects kills a broker while the journal has rows in its own format that point at objects.
func (u *upgrade) killWithObjects(n *node) fault {
	return fault{"kill " + n.name + " with records in journal objects", func(r *testCluster) {
		ownFormat := `j.format = 2 AND j.objects IS NOT NULL`
		if n.released {
			ownFormat = `j.format = 1 AND j.object_key IS NOT NULL`
		}
		// The broker's checkpoints stop. One that is in flight may cover the rows so far, but not the later ones.
		n.bucket.set(failCheckpoints)
		before := r.count(`SELECT coalesce(max(id), 0) FROM journal`)
		var partitions []int64
		r.await("rows with "+ownFormat, func() bool {
			partitions = queryColumn[int64](r,
				`SELECT DISTINCT p.id`+untieredSQL+` WHERE j.id > $2 AND `+ownFormat+` AND `+ledBySQL,
				n.peers.addr, before)
			return len(partitions) > 0
		})
		r.linger(500 * time.Millisecond)
		n.Kill()
		n.bucket.heal()
		r.awaitReplaced(n)
		r.await("the partitions to have new leaders", func() bool {
			return r.count(`SELECT count(*) FROM partitions WHERE leader IS NULL`) == 0
		})
		for _, heir := range r.nodes {
			u.takeovers[takeover{n.released, heir.released}] += r.count(
				`SELECT count(*) FROM partitions p WHERE p.id = ANY($2) AND `+ledBySQL, heir.peers.addr, partitions)
		}
		// The last release cannot read the new rows, so without a new broker they wait for this one to come back.
		if slices.ContainsFunc(r.nodes, func(other *node) bool { return other != n && !other.released }) {
			r.awaitCheckpointed()
		}
		n.Start()
	}}
}

// requireRefusal makes the sessions of the last release look long gone, and then tries to start it again.
func (u *upgrade) requireRefusal(n *node) {
	refusing := func() bool { return u.count(`SELECT min_migration FROM cluster`) > 1 }
	if refusing() {
		u.t.Fatal("the schema refuses the last release, though one of its brokers has only just stopped")
	}
	u.count(`
WITH aged AS (UPDATE sessions SET lease_expires = lease_expires - interval '10 minutes' WHERE fenced RETURNING id)
SELECT count(*) FROM aged`)
	u.await("the schema to refuse the last release", refusing)
	n.Stop()
	u.install(n, true)
	explained := n.logsAgain("so upgrade it")
	if n.Launch(); n.Wait() == 0 || !explained() {
		u.t.Fatal("the last release should exit with an error that says to upgrade it")
	}
	u.install(n, false)
	n.Start()
}

// buildRelease builds the release that -from names. It needs the repository's history.
func buildRelease(t *testing.T) string {
	dir := t.TempDir()
	archive, binary := filepath.Join(dir, "source.tar"), filepath.Join(dir, "varve")
	for _, line := range [][]string{
		{"git", "-C", harness.Checkout(t), "archive", "--output", archive, *fromFlag},
		{"tar", "-C", dir, "-xf", archive},
		{"go", "build", "-C", dir, "-buildvcs=false", "-o", binary, "./cmd/varve"},
	} {
		if err := harness.RunCommand(harness.Command(t.Context(), line[0], line[1:]...)); err != nil {
			t.Fatal(err)
		}
	}
	return binary
}
