// Package broker wires a broker's parts together, and starts and stops them.
//
// A Broker holds what lasts as long as the process: ports, the data folder and
// the bucket. Everything else belongs to a term, which ends with its session.
package broker

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/net/netutil"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
)

// Broker is one Varve server.
type Broker struct {
	config    Config
	folder    *hot.Folder
	bucket    bucket.Bucket
	listeners []net.Listener
	addresses []string
	peers     net.Listener
	http      net.Listener
	security  gateway.Security
	metrics   *metrics.Set
	// sharedUsage is the part of the metrics' totals that terms have written down.
	sharedUsage model.Usage
	// stopKeys, if set, ends the fetching of the JWKS.
	stopKeys func()

	connections *tasks.Group
	// term is nil while no session serves.
	term      atomic.Pointer[term]
	termBegan wake.Broadcast
	stopping  atomic.Bool
	ready     chan struct{}
	markReady func()
}

// New takes the broker's ports and data folder. The caller must call Run or Close.
func New(ctx context.Context, config Config) (_ *Broker, err error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	b := &Broker{config: config, bucket: config.Bucket, connections: tasks.NewGroup(), ready: make(chan struct{})}
	b.metrics = b.newMetrics()
	b.markReady = sync.OnceFunc(func() { close(b.ready) })
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	if b.bucket == nil {
		if b.bucket, err = bucket.Open(ctx, config.BucketURL); err != nil {
			return nil, err
		}
	}
	b.bucket = bucket.Metered(b.bucket, b.metrics.Bucket)
	if b.folder, err = hot.OpenFolder(config.DataDir); err != nil {
		return nil, err
	}
	for i, flag := range config.Listen {
		_, address := splitProtocol(flag)
		ln, err := listen("--listen", address)
		if err != nil {
			return nil, err
		}
		b.listeners = append(b.listeners, ln)
		given := ""
		if len(config.Advertise) > 0 {
			_, given = splitProtocol(config.Advertise[i])
		}
		given, ports, err := splitPortRange(given)
		if err != nil {
			return nil, err
		}
		b.config.Gateway.AdvertisedPorts = append(b.config.Gateway.AdvertisedPorts, ports)
		if address, err = advertised("--advertise", given, address, ln); err != nil {
			return nil, err
		}
		b.addresses = append(b.addresses, address)
	}
	if err := config.Admission.checkProxyPorts(b.listeners); err != nil {
		return nil, err
	}
	if err := b.listenForPeers(); err != nil {
		return nil, err
	}
	if b.http, err = listen("--http", config.HTTP); err != nil {
		return nil, err
	}
	b.http = config.Admission.skippingProxyHeaders(netutil.LimitListener(b.http, maxHTTPConnections))
	if err := b.secure(); err != nil {
		return nil, err
	}
	return b, nil
}

// Address returns the first address that clients are told.
func (b *Broker) Address() string { return b.addresses[0] }

// ListenAddress returns where the first listener is bound.
func (b *Broker) ListenAddress() string { return b.listeners[0].Addr().String() }

// HTTPAddress returns where the health checks are served.
func (b *Broker) HTTPAddress() string { return b.http.Addr().String() }

// Ready closes when the broker first serves.
func (b *Broker) Ready() <-chan struct{} { return b.ready }

// Close gives up the ports and the data folder.
func (b *Broker) Close() {
	for _, ln := range append([]net.Listener{b.http, b.peers}, b.listeners...) {
		if ln != nil {
			_ = ln.Close()
		}
	}
	b.connections.Stop()
	if b.stopKeys != nil {
		b.stopKeys()
	}
	if b.folder != nil {
		// What stays behind goes at the next start.
		_ = b.folder.Close()
	}
}

// Run serves until leave ends, and then hands over and closes. If ctx ends
// first, it stops as a crash would: with no word to Postgres.
func (b *Broker) Run(ctx, leave context.Context) error {
	var servers sync.WaitGroup
	defer servers.Wait()
	defer b.Close()
	web := b.newHTTPServer()
	defer func() { _ = web.Close() }()
	servers.Go(func() { _ = web.Serve(b.http) })
	limitLog, most := limit.NewLog(b.config.Logger, b.metrics.Clients.LimitHit), b.config.Admission.MaxConnections
	clients := newDoor(b.config.Admission, limitLog, b.metrics.Clients.Connections)
	// A peer opens a stream for each of its own clients, all from one address.
	peers := newDoor(Admission{MaxConnections: most, MaxPerAddress: most}, limitLog, b.metrics.Clients.PeerConnections)
	for position, ln := range b.listeners {
		servers.Go(func() {
			b.accept(ln, clients, func(ctx context.Context, socket net.Conn) {
				// A connection is served in the session that is current when it arrives.
				if t := b.awaitTerm(ctx); t != nil {
					t.serve(func(ctx context.Context) { t.gateway.ServeClient(ctx, socket, position) })
				}
			})
		})
	}
	servers.Go(func() { b.accept(b.peers, peers, b.servePeer) })

	return b.serveSessions(ctx, leave)
}
