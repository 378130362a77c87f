//go:build integration

package faults

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

// This file places the clients in zones, and has the faults and the check that need zones.

var (
	threeZones = []string{"zone-a", "zone-b", "zone-c"}
	// With twoZones, two brokers pass requests to each other whole, and are lost together.
	twoZones = []string{"zone-a", "zone-a", "zone-b"}
)

// clientIDIn returns a client id that names the zone whose turn it is. Behind HAProxy it names none, and a client is in
// the zone of whichever broker gets each connection.
func (r *testCluster) clientIDIn(turn int) string {
	zones := r.setup.zones
	if len(zones) == 0 || r.setup.oneAddress {
		return "faults"
	}
	return "faults,varve_az=" + zones[turn%len(zones)]
}

// nextWhereabouts returns what a new client tells the brokers of its zone. Of five in a row, three name one in their
// ids, one gives a rack, and one says nothing. The stream's three producers come first.
func (r *testCluster) nextWhereabouts() kgo.Opt {
	switch turn, zones := int(r.clients.Add(1)-1), r.setup.zones; {
	case turn%5 < 3:
		return kgo.ClientID(r.clientIDIn(turn))
	case turn%5 == 3 && len(zones) > 0:
		return kgo.Rack(zones[turn%len(zones)])
	default:
		return kgo.Rack("")
	}
}

// loseZone loses in one instant all that a zone can hold: its brokers, which fall silent with work in flight, the
// Postgres primary, and a journal bucket. Every client must go on without them, those that name that zone too.
func loseZone(r *testCluster) {
	r.setBucketFault(failCheckpoints)
	victim, _ := r.awaitNewObject()
	lost := slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n.zone != victim.zone })
	// The zone's last writes take effect, and their answers never leave it.
	for _, n := range lost {
		n.peers.set(holdIf(func(c chunk) bool { return c.isReply }))
	}
	r.linger(300 * time.Millisecond)
	for _, n := range lost {
		n.peers.set(always(hold))
		n.Broker.Kill()
	}
	r.setBucketFault(bucketFault{})
	if r.setup.journalBuckets {
		r.destroyBucket(victim.zone)
	}
	failOver(r)
	for _, n := range lost {
		r.awaitReplaced(n)
	}
	r.awaitClients()
	r.awaitCheckpointed()
	r.setBucketFault(bucketFault{})
	for _, n := range lost {
		n.Launch()
	}
}

// losePointerReplies lets leaders commit the pointers that they are sent, and breaks the streams when they answer. The
// receivers cannot know whether those batches were stored.
func losePointerReplies(r *testCluster) {
	var lost atomic.Int64
	for _, n := range r.nodes {
		n.peers.set(func(c chunk) verdict {
			if c.ofPointers && c.isReply && len(c.data) > 0 {
				lost.Add(1)
				return reset
			}
			return deliver
		})
		defer n.peers.heal()
	}
	r.linger(1500 * time.Millisecond)
	harness.Eventually(r.t, "answers to pointers to be lost", func() bool { return lost.Load() >= 5 })
}

// requirePointersAndPlans shows that a run with zones has tested them.
func requirePointersAndPlans(r *testCluster) {
	var pointers, plans int64
	for _, n := range r.nodes {
		pointers, plans = pointers+n.peers.requestsWithObjects.Load(), plans+n.peers.repliesWithObjects.Load()
	}
	r.t.Logf("the brokers sent each other pointers %d times, and plans with pointers %d times", pointers, plans)
	if zoned := len(r.setup.zones) > 0; zoned != (pointers > 0) || zoned != (plans > 0) {
		r.t.Error("both should be above 0 with zones, and 0 without")
	}
}
