package broker

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/varvelog/varve/gateway/limit"
)

// Admission is the flags that say which connections are taken.
type Admission struct {
	MaxConnections, MaxPerAddress int
	Proxies                       []Proxy
}

// connectionLimiter limits the connections of some listeners, in all and from each client address.
type connectionLimiter struct {
	Admission
	log   *limit.Log
	gauge prometheus.Gauge

	mu        sync.Mutex
	open      int
	byAddress map[netip.Addr]int
}

func newConnectionLimiter(admission Admission, log *limit.Log, gauge prometheus.Gauge) *connectionLimiter {
	return &connectionLimiter{Admission: admission, log: log, gauge: gauge, byAddress: map[netip.Addr]int{}}
}

// admit calls serve, unless the connection is one too many or lacks a PROXY header that it should have.
func (l *connectionLimiter) admit(ctx context.Context, socket net.Conn, serve func(net.Conn)) {
	if !l.count(1) {
		l.log.Report(socket.RemoteAddr().String(), limit.Exceeded("connections",
			"the broker has %d connections; see --max-connections", l.MaxConnections))
		return
	}
	defer l.count(-1)
	if l.expectsHeader(socket) {
		proxied, err := readProxyHeader(ctx, socket.(*net.TCPConn))
		if err != nil {
			l.log.Report(socket.RemoteAddr().String(), limit.Exceeded("proxy-header",
				"a connection from a network of --proxy-protocol-from must begin with a PROXY header: %v", err))
		}
		if proxied == nil {
			return
		}
		socket = proxied
	}
	from := ipOf(socket.RemoteAddr())
	if !l.countFrom(from, 1) {
		l.log.Report(socket.RemoteAddr().String(), limit.Exceeded("connections-per-address",
			"its address has %d connections; see --max-connections-per-address "+
				"and, behind a load balancer, --proxy-protocol-from", l.MaxPerAddress))
		return
	}
	defer l.countFrom(from, -1)
	serve(socket)
}

// count adds to the number of open connections, unless that would pass the limit.
func (l *connectionLimiter) count(change int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open+change > l.MaxConnections {
		return false
	}
	l.open += change
	l.gauge.Set(float64(l.open))
	return true
}

func (l *connectionLimiter) countFrom(address netip.Addr, change int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch next := l.byAddress[address] + change; {
	case next > l.MaxPerAddress:
		return false
	case next == 0:
		delete(l.byAddress, address)
	default:
		l.byAddress[address] = next
	}
	return true
}
