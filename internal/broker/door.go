package broker

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/varvelog/varve/gateway/limit"
)

// A load balancer sends its header as soon as it has connected.
const proxyHeaderTimeout = 10 * time.Second

// Admission is the flags that say which connections are taken.
type Admission struct {
	MaxConnections, MaxPerAddress int
	Proxies                       []Proxy
}

// door counts the connections of some listeners, and finds out whose they are.
type door struct {
	Admission
	log   *limit.Log
	gauge prometheus.Gauge

	mu        sync.Mutex
	open      int
	byAddress map[netip.Addr]int
}

func newDoor(admission Admission, log *limit.Log, gauge prometheus.Gauge) *door {
	return &door{Admission: admission, log: log, gauge: gauge, byAddress: map[netip.Addr]int{}}
}

// pass serves a connection, unless it is one too many.
func (d *door) pass(ctx context.Context, socket net.Conn, serve func(net.Conn)) {
	if !d.count(1) {
		d.log.Report(socket.RemoteAddr().String(), limit.Passed("connections", "the broker has %d connections; see --max-connections", d.MaxConnections))
		return
	}
	defer d.count(-1)
	if d.expectsHeader(socket) {
		if socket = d.readProxyHeader(ctx, socket.(*net.TCPConn)); socket == nil {
			return
		}
	}
	from := addressOf(socket)
	if !d.countFrom(from, 1) {
		d.log.Report(socket.RemoteAddr().String(), limit.Passed("connections-per-address",
			"its address has %d connections; see --max-connections-per-address and, behind a load balancer, --proxy-protocol-from", d.MaxPerAddress))
		return
	}
	defer d.countFrom(from, -1)
	serve(socket)
}

func (d *door) count(change int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open+change > d.MaxConnections {
		return false
	}
	d.open += change
	d.gauge.Set(float64(d.open))
	return true
}

func (d *door) countFrom(address netip.Addr, change int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch next := d.byAddress[address] + change; {
	case next > d.MaxPerAddress:
		return false
	case next == 0:
		delete(d.byAddress, address)
	default:
		d.byAddress[address] = next
	}
	return true
}

func addressOf(socket net.Conn) netip.Addr { return ipOf(socket.RemoteAddr()) }

// readProxyHeader returns nil if there is no valid header.
func (d *door) readProxyHeader(ctx context.Context, socket *net.TCPConn) net.Conn {
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	_ = socket.SetReadDeadline(time.Now().Add(proxyHeaderTimeout))
	in := bufio.NewReader(socket)
	_, err := in.Peek(1)
	if errors.Is(err, io.EOF) || ctx.Err() != nil {
		return nil // A health check connects and goes.
	}
	var header *proxyproto.Header
	if err == nil {
		header, err = proxyproto.Read(in)
	}
	if err != nil {
		d.log.Report(socket.RemoteAddr().String(), limit.Passed("proxy-header",
			"a connection from a network of --proxy-protocol-from must begin with a PROXY header: %v", err))
		return nil
	}
	_ = socket.SetReadDeadline(time.Time{})
	proxied := &proxiedConn{TCPConn: socket, client: socket.RemoteAddr()}
	proxied.ahead, _ = in.Peek(in.Buffered())
	// With LOCAL or UNKNOWN, the load balancer speaks for itself.
	if source, _, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		proxied.client = source
	}
	return proxied
}

// proxiedConn embeds the TCPConn itself, which keeps its vectored writes.
type proxiedConn struct {
	*net.TCPConn
	client net.Addr
	// ahead was read with the header.
	ahead []byte
}

func (c *proxiedConn) RemoteAddr() net.Addr { return c.client }

func (c *proxiedConn) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		c.ahead = nil
		return c.TCPConn.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

// WriteTo hides the TCPConn's, which would skip what was read ahead.
func (c *proxiedConn) WriteTo(w io.Writer) (int64, error) { return io.Copy(w, struct{ io.Reader }{c}) }
