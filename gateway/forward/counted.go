package forward

import (
	"cmp"
	"net"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
)

// ZoneClient returns the name under which a client's bytes are counted when they cross zones. A client that does not
// name its zone is taken to be in this broker's.
func (p *Peers) ZoneClient(c *api.Client) metrics.ZoneClient {
	return metrics.ZoneClient{
		ClientID: c.Claims().ClientID, Principal: c.Principal, Host: c.Host,
		Zone: cmp.Or(brokers.ZoneOf(p.Member.View(), c), p.Brokers.Zone()),
	}
}

// countedSocket is a connection to a broker in another zone. It lies under TLS, so it counts the bytes on the wire.
type countedSocket struct {
	net.Conn
	counts *metrics.CrossZone
	client metrics.ZoneClient
}

func (s *countedSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.counts.Count(metrics.ToBroker, s.client, 0, int64(n))
	return n, err
}

func (s *countedSocket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.counts.Count(metrics.ToBroker, s.client, int64(n), 0)
	return n, err
}

func (s *countedSocket) CloseWrite() error { return s.Conn.(*net.TCPConn).CloseWrite() }
