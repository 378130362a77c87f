// Package forward passes requests between brokers. Behind one address a client cannot choose its broker, so a request
// that another broker must answer is passed to that peer whole. It takes one hop, on a stream that belongs to the
// client's connection and carries its principal, and the peer authorizes it.
//
// Start with Peers.Target and Streams.Forward. docs/format/peer.md specifies the handshake that opens a stream.
package forward

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

const (
	openTimeout   = time.Second
	acceptTimeout = 5 * time.Second
	// retryPause is how long a peer that could not be reached is not dialled again.
	retryPause = 250 * time.Millisecond
)

// ErrPeerLost means that a forwarded request will get no answer, and may or may not have taken effect.
var ErrPeerLost = errors.New("the stream to a peer broke with a request in flight")

// Config is what Peers needs.
type Config struct {
	Member  *cluster.Member
	Brokers *brokers.Directory
	// Secret is what brokers prove to each other that they know.
	Secret []byte
	// TLS is nil unless this broker's peer listener speaks TLS.
	TLS    *tls.Config
	Logger *slog.Logger
	// CrossZone counts the bytes of the streams that this broker opens to other zones.
	CrossZone *metrics.CrossZone
}

// Peers opens and accepts the streams between this broker and the others.
type Peers struct {
	Config
	// unreachable holds when each peer last could not be dialled.
	unreachable *lru.Cache[model.SessionID, time.Time]
}

// NewPeers returns the Peers of one session.
func NewPeers(config Config) *Peers {
	unreachable, _ := lru.New[model.SessionID, time.Time](256) // The only error is for a size below 1.
	return &Peers{Config: config, unreachable: unreachable}
}

// Target returns the broker to forward req to, or nil to answer it here. A request for a broker that this one does not
// stand in for is not forwarded: it is refused here, and the client finds that broker itself.
func (p *Peers) Target(c *api.Client, a *api.API, req kmsg.Request) *model.Broker {
	if c.Forwarded || !p.Member.Leased() {
		return nil
	}
	view := p.Member.View()
	var target *model.Broker
	if a.Route != nil {
		target = view.Broker(a.Route(view, req))
	} else if a.FanOut {
		target = p.Brokers.FanOutBroker(view, c)
	}
	if target == nil || target.Session == p.Member.ID() || !p.Brokers.StandsIn(view, c, target) {
		return nil
	}
	if a.Keeps != nil && a.Keeps(c, req, target) {
		return nil
	}
	return target
}

// Accept runs the handshake on a connection to the peer listener. It returns the stream and what it is for, or nil if
// the handshake fails.
func (p *Peers) Accept(ctx context.Context, socket net.Conn) (net.Conn, Hello) {
	_ = socket.SetDeadline(time.Now().Add(acceptTimeout))
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	stream, secret := socket, p.Secret
	var hello Hello
	var err error
	if p.TLS != nil {
		stream, secret, err = encrypt(socket, p.TLS, secret)
	}
	if err == nil {
		hello, err = accept(stream, secret, p.Member.ID())
	}
	if errors.Is(err, ErrRefused) {
		p.Logger.Warn("closed a connection to the peer listener", "client", socket.RemoteAddr().String(), "cause", err)
	}
	if err != nil {
		return nil, Hello{}
	}
	_ = socket.SetDeadline(time.Time{})
	return stream, hello
}

// DialFor opens a stream to a peer on behalf of one client. With no purpose, it is for that client's requests.
func (p *Peers) DialFor(ctx context.Context, to *model.Broker, c *api.Client, purpose string) (net.Conn, error) {
	failedAt, failing := p.unreachable.Get(to.Session)
	if failing && time.Since(failedAt) < retryPause {
		return nil, ErrPeerLost
	}
	listener := max(0, p.Brokers.ListenerOf(to, c))
	socket, err := p.open(ctx, to, p.ZoneClient(c), Hello{
		To: to.Session, Listener: listener, Host: c.Host, Principal: c.Principal, MergesBrokers: c.Habits.MergesBrokers,
		Purpose: purpose,
	})
	if err == nil {
		p.unreachable.Remove(to.Session)
		return socket, nil
	}
	if ctx.Err() == nil {
		// Many connections may fail together, and only the first logs it.
		known, _ := p.unreachable.ContainsOrAdd(to.Session, time.Now())
		p.unreachable.Add(to.Session, time.Now())
		if !known {
			p.Logger.Warn("cannot reach a peer; if it is running, check its --peer-listen and --peer-advertise",
				"node", to.NodeID, "peer_address", to.PeerAddress, "error", err)
		}
	}
	return nil, err
}

// Dial opens a stream for a purpose of the broker's own. A broker of the first release knows no purposes.
func (p *Peers) Dial(ctx context.Context, to *model.Broker, purpose string) (net.Conn, error) {
	return p.open(ctx, to, metrics.ZoneClient{}, Hello{To: to.Session, Purpose: purpose})
}

func (p *Peers) open(ctx context.Context, to *model.Broker, client metrics.ZoneClient, hello Hello) (net.Conn, error) {
	deadline := time.Now().Add(openTimeout)
	socket, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, "tcp", to.PeerAddress)
	if err != nil {
		return nil, err
	}
	if model.DifferentZones(p.Brokers.Zone(), to.Zone) {
		socket = &countedSocket{Conn: socket, counts: p.CrossZone, client: client}
	}
	_ = socket.SetDeadline(deadline)
	plain := socket
	defer context.AfterFunc(ctx, func() { _ = plain.Close() })()
	secret := p.Secret
	// The listening end decides about TLS, so that --peer-tls can be changed one broker at a time. A broker of the
	// first release does not publish its settings, and is taken to have the same as this one.
	if to.Settings == nil && p.TLS != nil || to.Settings != nil && to.Settings.PeerTLS {
		socket, secret, err = encrypt(socket, nil, secret)
	}
	if err == nil {
		err = Open(socket, secret, hello)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return socket, socket.SetDeadline(time.Time{})
}

// Request sends a single request to a peer on behalf of a client, and returns the response.
func (p *Peers) Request(ctx context.Context, to *model.Broker, c *api.Call, req kmsg.Request) (kmsg.Response, error) {
	socket, err := p.DialFor(ctx, to, c.Client, "")
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.ClientID)).AppendRequest(nil, req, c.CorrelationID)
	if _, err := socket.Write(frame); err != nil {
		return nil, err
	}
	return wire.ReadResponse(socket, req, api.MaxResponseBytes)
}
