// Package broker wires a broker's parts together, and starts and stops them.
//
// A Broker holds what lasts as long as the process: its ports, its data folder and the bucket. Everything else (the
// log, the coordinators, the gateway and the background jobs) belongs to a session, and is built afresh if the broker
// is fenced. Start reading at newSession in session.go, which builds those parts and lists their goroutines.
package broker

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/netutil"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journalbuckets"
)

// Broker is one Varve server.
type Broker struct {
	config Config
	folder *hot.Folder
	bucket bucket.Bucket
	// journalBuckets are those of --journal-bucket.
	journalBuckets []journalbuckets.Opened
	listeners      []net.Listener
	addresses      []string
	peers          net.Listener
	http           net.Listener
	security       auth.Settings
	metrics        *metrics.Set
	// recordedUsage is the part of the metrics' totals that recordUsage has written to Postgres.
	recordedUsage model.Usage
	// stopKeys, if set, ends the fetching of the JWKS.
	stopKeys func()

	connections *tasks.Group
	// session is nil while no session serves.
	session      atomic.Pointer[session]
	sessionBegan wake.Broadcast
	stopping     atomic.Bool
	ready        chan struct{}
	markReady    func()
}

// New takes the broker's ports and data folder. The caller must call Run or Close.
func New(ctx context.Context, config Config) (_ *Broker, err error) {
	config.Zone = strings.TrimSpace(config.Zone)
	if err := config.validate(); err != nil {
		return nil, err
	}
	if config.Zone == "" && config.Node.URL != "" {
		config.Zone = config.zoneOfNode(ctx)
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
	b.bucket = b.bucket.Metered(b.metrics.Bucket)
	if b.journalBuckets, err = journalbuckets.Open(ctx, config.BucketURL, config.Log.JournalBuckets); err != nil {
		return nil, err
	}
	if b.folder, err = hot.OpenFolder(config.DataDir); err != nil {
		return nil, err
	}
	if err := b.listenForClients(); err != nil {
		return nil, err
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
	if err := b.setUpSecurity(); err != nil {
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

// Run serves until the shutdown context ends. It then hands its partitions to other brokers, and closes. If ctx ends
// first, the broker stops as it would in a crash, without telling Postgres.
func (b *Broker) Run(ctx, shutdown context.Context) error {
	var servers sync.WaitGroup
	defer servers.Wait()
	defer b.Close()
	web := b.newHTTPServer()
	defer func() { _ = web.Close() }()
	servers.Go(func() { _ = web.Serve(b.http) })
	limitLog := limit.NewLog(b.config.Logger, b.metrics.Clients.LimitHit)
	clients := newConnectionLimiter(b.config.Admission, limitLog, b.metrics.Clients.Connections)
	// A peer opens a stream for each of its own clients, all from one address.
	most := b.config.Admission.MaxConnections
	peerLimits := Admission{MaxConnections: most, MaxPerAddress: most}
	peers := newConnectionLimiter(peerLimits, limitLog, b.metrics.Clients.PeerConnections)
	for position, ln := range b.listeners {
		servers.Go(func() {
			b.accept(ln, clients, func(ctx context.Context, socket net.Conn) {
				// A connection is served in the session that is current when it arrives.
				if s := b.awaitSession(ctx); s != nil {
					s.connections.Run(func(ctx context.Context) { s.gateway.ServeClient(ctx, socket, position) })
				}
			})
		})
	}
	servers.Go(func() { b.accept(b.peers, peers, b.servePeer) })

	return b.serveSessions(ctx, shutdown)
}
