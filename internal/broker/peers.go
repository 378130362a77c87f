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

// listenForPeers defaults to a free port of the first listener's address, so
// that peers can reach the broker wherever clients can.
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

// peerAddress takes a wildcard to mean the address that reaches Postgres, since
// that is a network which all brokers share.
func (b *Broker) peerAddress(ctx context.Context, store *metadata.Database) (string, error) {
	if b.config.PeerAdvertise != "" {
		return b.config.PeerAdvertise, nil
	}
	bound := *b.peers.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		local, err := store.LocalIP(ctx)
		if err != nil {
			return "", err
		}
		if bound.IP = local; local == nil {
			bound.IP = net.IPv4(127, 0, 0, 1)
		}
	}
	return bound.String(), nil
}

// warnOfSharedIP speaks up when brokers share an address with no letters, whose
// case is what keeps them apart in librdkafka.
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
			b.config.Logger.Warn("several brokers advertise one bare IP address, on which kcat and other librdkafka clients stall; "+
				"give --advertise a DNS name for it, such as localhost", "address", address)
		}
	}
}

// servePeer serves a connection to the peer listener: another broker's stream,
// or the question whether this broker is serving, which must not wait for a term.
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
	} else if t := b.awaitTerm(ctx); t != nil {
		t.serve(func(ctx context.Context) { t.gateway.ServePeer(ctx, socket) })
	}
}

// renewalsIn returns 0 unless the broker is serving that cluster.
func (b *Broker) renewalsIn(clusterID uuid.UUID) int64 {
	t := b.term.Load()
	if t == nil || t.guard.ClusterID != clusterID || !t.member.Leased() {
		return 0
	}
	return t.member.Session().Progress().Renewals
}
