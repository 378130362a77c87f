//go:build integration

package differential

import (
	"flag"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/test/harness"
)

var allVersionsFlag = flag.Bool("all-versions", false, "play every version across zones, and not only a case's last")

const receiverZone, leaderZone = "zone-a", "zone-b"

// zonedVarve is two brokers behind one address. The cases reach only the receiver, which leads nothing, and the leader
// is in another zone. Neither has an inline budget, so every batch is written by a pointer and read by a plan.
type zonedVarve struct {
	*broker
	cluster          *harness.Cluster
	receiver, leader *harness.Broker
}

func startZonedVarve(t *testing.T) *zonedVarve {
	// A journal bucket may be sent many more PUTs in a second than the main one.
	c := harness.StartServices(t, harness.Options{
		Flags: []string{"--journal-inline-rate", "0", "--journal-bucket", "file://" + t.TempDir()},
	})
	loginAddr := harness.FreeAddr(t)
	z := &zonedVarve{cluster: c, receiver: c.NewBroker(append(securedVarve(loginAddr), "--zone", receiverZone)...)}
	z.leader = c.NewBroker(append(securedVarve(harness.FreeAddr(t)), "--zone", leaderZone)...)
	for _, b := range c.Brokers {
		b.Args = append(b.Args, "--advertise", byName(z.receiver.Addr), "--advertise", byName(loginAddr))
	}
	z.receiver.Start()
	// No flag keeps a broker from leading, but one that seems to be shutting down is given nothing to lead.
	receiverNode := c.QueryInt(`UPDATE sessions SET draining = true RETURNING node_id`)
	z.leader.Start()
	harness.Eventually(t, "the leader to take over", z.leaderLeadsAll)

	z.broker = discover(t, "Varve across zones", byName(z.receiver.Addr))
	z.loginAddr, z.password, z.receiverNode = byName(loginAddr), rights.Password, int32(receiverNode)
	return z
}

// byName returns an address with a host name, which brokers can share.
func byName(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return "localhost:" + port
}

func (z *zonedVarve) leaderLeadsAll() bool {
	return z.cluster.QueryInt(`
SELECT count(*) FROM (SELECT leader FROM group_shards
                      UNION ALL SELECT leader FROM partitions WHERE leader IS NOT NULL) l
 WHERE leader IS NULL OR leader IN (SELECT id FROM sessions WHERE draining)`) == 0
}

// journalRequests returns how many journal objects a broker has put, and how many it has read.
func journalRequests(b *harness.Broker) (puts, gets float64) {
	const requests = "varve_journal_bucket_requests_total"
	metrics := b.Metrics()
	// A broker tries the bucket with one of each when it starts.
	return metrics[requests+`{operation="put"}`] - 1, metrics[requests+`{operation="get"}`] - 1
}

// requirePointersAndPlans checks that the records took the way that they were meant to.
func (z *zonedVarve) requirePointersAndPlans(t *testing.T) {
	puts, gets := journalRequests(z.receiver)
	leaderPuts, _ := journalRequests(z.leader)
	t.Logf("the receiver put %v journal objects and read %v, and the leader put %v", puts, gets, leaderPuts)
	if puts <= 0 || gets <= 0 || leaderPuts != 0 || !z.leaderLeadsAll() {
		t.Error("the receiver should do both and lead nothing, and the leader should put none")
	}
}

// withoutReceiver removes the receiver from a response's list of brokers, since Kafka has one node.
func (b *broker) withoutReceiver(resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.MetadataResponse:
		resp.Brokers = slices.DeleteFunc(resp.Brokers,
			func(n kmsg.MetadataResponseBroker) bool { return n.NodeID == b.receiverNode })
	case *kmsg.DescribeClusterResponse:
		resp.Brokers = slices.DeleteFunc(resp.Brokers,
			func(n kmsg.DescribeClusterResponseBroker) bool { return n.NodeID == b.receiverNode })
	case *kmsg.ListConfigResourcesResponse:
		resp.ConfigResources = slices.DeleteFunc(resp.ConfigResources,
			func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
				return r.Name == fmt.Sprint(b.receiverNode)
			})
	}
}
