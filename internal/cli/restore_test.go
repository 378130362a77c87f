package cli

import (
	"fmt"
	"net"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// restorable returns a running broker whose bucket has a catalog, and that bucket's URL.
func restorable(t *testing.T, options ...brokertest.Option) (*brokertest.Broker, string) {
	url := "file://" + t.TempDir()
	cluster := brokertest.NewCluster(t, func(c *broker.Config) { c.Bucket, c.BucketURL = nil, url })
	term := terminal{t, cluster.Start()}
	term.pipe("one", "produce orders --create")
	term.broker.Stop()
	return cluster.Start(options...), url
}

func TestALiveClusterIsNotRetired(t *testing.T) {
	t.Parallel()
	b, url := restorable(t)
	restore := "restore --bucket " + url + " --postgres " + b.OnEmptyDatabase().PostgresURL
	adopt := "adopt --bucket " + url + " --postgres " + b.OnCopiedDatabase().PostgresURL
	for _, line := range []string{restore, restore + " --brokers-stopped", adopt} {
		_, _, err := varve(t.Context(), line)
		mentions(t, fmt.Sprint(err), "still serving", b.Addr)
	}
	term := terminal{t, b}
	term.pipe("two", "produce orders")

	b.Crash()
	_, stderr, err := varve(t.Context(), adopt)
	must.Succeed(t, err)
	mentions(t, stderr, "Adopted")
	_, _, err = varve(t.Context(), restore)
	must.Succeed(t, err)
}

func TestARestoreAsksAboutBrokersThatItCannotReach(t *testing.T) {
	t.Parallel()
	// This listener takes connections and never answers, like a firewall that drops them.
	silent := must.Get(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	b, url := restorable(t, func(c *broker.Config) { c.PeerAdvertise = silent.Addr().String() })
	b.Crash()

	restore := "restore --bucket " + url + " --postgres " + b.OnEmptyDatabase().PostgresURL
	_, _, err := varve(t.Context(), restore)
	mentions(t, fmt.Sprint(err), silent.Addr().String(), "--brokers-stopped")
	_, _, err = varve(t.Context(), restore+" --brokers-stopped")
	must.Succeed(t, err)
}

func TestARestoreAfterACleanStopAsksNobody(t *testing.T) {
	t.Parallel()
	silent := must.Get(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	b, url := restorable(t, func(c *broker.Config) { c.PeerAdvertise = silent.Addr().String() })
	b.Stop()
	_, _, err := varve(t.Context(), "restore --bucket "+url+" --postgres "+b.OnEmptyDatabase().PostgresURL)
	must.Succeed(t, err)
}
