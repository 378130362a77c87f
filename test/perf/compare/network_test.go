//go:build integration && linux

package compare

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// zoneNames has the zone of each broker. No two share one, so all that passes between brokers passes between zones.
var zoneNames = []string{"east-a", "east-b", "east-c"}

// clientPrefix and the number of a zone begin the id of a client that runs there. Only the network knows that: to a
// broker the number means nothing.
const clientPrefix = "client-"

// network stands between clients, brokers and Postgres as a cloud's would, and counts the bytes on the wire.
type network struct {
	// oneAddress puts the brokers behind a balancer that keeps each connection in its client's zone.
	oneAddress bool
	// untold leaves out --zone.
	untold bool

	// peers counts what passes between brokers, postgres what passes between all of them and Postgres, and strays what
	// passes between clients and the brokers of other zones.
	peers, postgres, strays traffic
	// seeds is what a client bootstraps from.
	seeds []string
}

// traffic counts the bytes that go to a server, and those that come back.
type traffic struct{ sent, answered atomic.Int64 }

func (c *traffic) total() float64 { return float64(c.sent.Load() + c.answered.Load()) }

// attach starts the proxies, and gives each broker the flags that send its traffic through them. The brokers have not
// been started.
func (n *network) attach(t testing.TB, brokers []*harness.Broker) {
	if n.oneAddress {
		balancer := startProxy(t, func(client net.Conn) (route, error) {
			head, zone, _, err := readClientZone(client)
			return route{target: brokers[zone].Addr, head: head}, err
		})
		// Brokers can share only a host name.
		_, port, _ := net.SplitHostPort(balancer)
		n.seeds = []string{"localhost:" + port}
	}
	for i, broker := range brokers {
		if !n.oneAddress {
			n.seeds = append(n.seeds, startProxy(t, func(client net.Conn) (route, error) {
				head, zone, placed, err := readClientZone(client)
				if placed && zone != i {
					return route{broker.Addr, head, &n.strays}, err
				}
				return route{target: broker.Addr, head: head}, err
			}))
		}
		broker.Args = append(broker.Args, "--advertise", n.seeds[len(n.seeds)-1],
			"--peer-advertise", startCountingProxy(t, broker.PeerAddr, &n.peers))
		if !n.untold {
			broker.Args = append(broker.Args, "--zone", zoneNames[i])
		}
	}
}

func (n *network) counters() report.Figures {
	return report.Figures{
		report.ToLeadersMB:   float64(n.peers.sent.Load()) / 1e6,
		report.FromLeadersMB: float64(n.peers.answered.Load()) / 1e6,
		report.PostgresMB:    n.postgres.total() / 1e6,
		report.StrayMB:       n.strays.total() / 1e6,
	}
}

// readClientZone reads a connection's first request up to the end of its client id, and returns those bytes. A client
// whose id does not place it, as those of the harness do not, is given the first zone.
func readClientZone(client net.Conn) (head []byte, zone int, placed bool, err error) {
	// The id's length follows the frame's length, the API's key and version, and the correlation id.
	const idStart = 4 + 2 + 2 + 4 + 2
	head = make([]byte, idStart)
	if _, err := io.ReadFull(client, head); err != nil {
		return nil, 0, false, err
	}
	id := make([]byte, max(0, int16(binary.BigEndian.Uint16(head[idStart-2:]))))
	_, err = io.ReadFull(client, id)
	_, unplaced := fmt.Sscanf(string(id), clientPrefix+"%d", &zone)
	return append(head, id...), zone, unplaced == nil, err
}

// route is where a proxy sends a connection.
type route struct {
	target string
	// head is what has been read from the connection to choose the route.
	head []byte
	// If counts is nil, the kernel copies the bytes unseen, which takes less CPU from a measurement.
	counts *traffic
}

func startCountingProxy(t testing.TB, target string, counts *traffic) (addr string) {
	return startProxy(t, func(net.Conn) (route, error) { return route{target: target, counts: counts}, nil })
}

// startProxy starts a TCP proxy that ends with the test.
func startProxy(t testing.TB, choose func(net.Conn) (route, error)) (addr string) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))(t)
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer client.Close()
				defer context.AfterFunc(ctx, func() { _ = client.Close() })()
				if r, err := choose(client); err == nil {
					r.carry(client)
				}
			})
		}
	})
	t.Cleanup(func() {
		stop()
		_ = listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

// carry copies both ways, until either end closes.
func (r route) carry(client net.Conn) {
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		return
	}
	var toServer, toClient io.Writer = server, client
	if r.counts != nil {
		toServer, toClient = countingWriter{server, &r.counts.sent}, countingWriter{client, &r.counts.answered}
	}
	copyAll := func(to io.Writer, from net.Conn) {
		_, _ = io.Copy(to, from)
		_, _ = client.Close(), server.Close()
	}
	var answering sync.WaitGroup
	answering.Go(func() { copyAll(toClient, server) })
	_, _ = toServer.Write(r.head) // The copy meets the same error.
	copyAll(toServer, client)
	answering.Wait()
}

type countingWriter struct {
	to    io.Writer
	count *atomic.Int64
}

// Write counts first, so that whoever has seen the effect of some bytes also finds them counted.
func (w countingWriter) Write(p []byte) (int, error) {
	w.count.Add(int64(len(p)))
	return w.to.Write(p)
}
