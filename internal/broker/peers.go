package broker

import (
	"context"
	"io"
	"net"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/tiering/binding"
)

// Whoever dials the peer listener sends its first bytes at once.
const peerMagicTimeout = 5 * time.Second

// listenForPeers binds the listener for other brokers. By default that is a free port on the first listener's address,
// so that peers can reach the broker wherever clients can.
func (b *Broker) listenForPeers() (err error) {
	address := b.config.PeerListen
	if address == "" {
		address = net.JoinHostPort(b.listeners[0].Addr().(*net.TCPAddr).IP.String(), "0")
	}
	if b.peers, err = listen("--peer-listen", address); err == nil && b.config.PeerAdvertise != "" {
		_, err = advertised("--peer-advertise", b.config.PeerAdvertise, address, b.peers)
	}
	return err
}

// peerAddress returns the address that other brokers are told. For a listener on a wildcard address, it is the local
// address of the connection to Postgres, since that is a network which all brokers share.
func (b *Broker) peerAddress(ctx context.Context, db *metadata.Database) (string, error) {
	if b.config.PeerAdvertise != "" {
		return b.config.PeerAdvertise, nil
	}
	bound := *b.peers.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		local, err := db.LocalIP(ctx)
		if err != nil {
			return "", err
		}
		if bound.IP = local; local == nil {
			bound.IP = net.IPv4(127, 0, 0, 1)
		}
	}
	return bound.String(), nil
}

// warnOfSharedIP warns if several brokers advertise one IP address. librdkafka tells brokers at one address apart only
// by the letter case of the host name, and an IP address has no letters.
func (b *Broker) warnOfSharedIP(view *cluster.View) {
	for i, address := range b.addresses {
		sharers := 0
		for _, other := range view.Brokers {
			if slices.Contains(other.Addresses, address) {
				sharers++
			}
		}
		host, _, _ := net.SplitHostPort(address)
		if sharers > b.config.Gateway.AdvertisedPorts[i] && net.ParseIP(host) != nil {
			b.config.Logger.Warn("several brokers advertise one bare IP address, on which kcat and other "+
				"librdkafka clients stall; give --advertise a DNS name for it, such as localhost",
				"address", address)
		}
	}
}

// servePeer serves a connection to the peer listener: the requests that another broker forwards, its standing
// connection, or the question whether this broker is serving. The question is answered at once, even if there is no
// session.
func (b *Broker) servePeer(ctx context.Context, socket net.Conn) {
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer stop()
	magic := make([]byte, len(binding.QuestionMagic))
	_ = socket.SetReadDeadline(time.Now().Add(peerMagicTimeout))
	if _, err := io.ReadFull(socket, magic); err != nil {
		return
	}
	socket = &proxiedConn{TCPConn: socket.(*net.TCPConn), client: socket.RemoteAddr(), ahead: magic}
	if string(magic) == binding.QuestionMagic {
		// Whoever asked reports a missing answer.
		_ = binding.Answer(socket, b.renewalsIn)
	} else if s := b.awaitSession(ctx); s != nil {
		watching := false
		s.connections.Run(func(ctx context.Context) { watching = s.gateway.ServePeer(ctx, socket) })
		if watching {
			// The other broker takes a close for a sign of death, so this outlasts the session and a shutdown.
			_, _ = io.Copy(io.Discard, socket)
		}
	}
}

// renewalsIn returns how often the session has renewed its lease, or 0 if the broker is not serving that cluster.
func (b *Broker) renewalsIn(clusterID uuid.UUID) int64 {
	s := b.session.Load()
	if s == nil || s.checker.ClusterID != clusterID || !s.member.Leased() {
		return 0
	}
	return s.lease.Progress().Renewals
}
