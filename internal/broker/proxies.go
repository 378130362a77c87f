package broker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/pires/go-proxyproto"
)

// proxyHeaderTimeout is short, since a load balancer sends its header as soon as it has connected.
const proxyHeaderTimeout = 10 * time.Second

// Proxy is a network of load balancers, whose connections must begin with a PROXY header.
type Proxy struct {
	Network netip.Prefix
	// Port is that of the listener which they connect to, or 0 for every listener.
	Port int
}

// expectsHeader reports whether a connection to a Kafka listener comes from a load balancer.
func (a Admission) expectsHeader(socket net.Conn) bool {
	from, port := ipOf(socket.RemoteAddr()), portOf(socket.LocalAddr())
	return slices.ContainsFunc(a.Proxies, func(proxy Proxy) bool {
		return proxy.Network.Contains(from) && (proxy.Port == 0 || proxy.Port == port)
	})
}

// checkProxyPorts refuses a port that no listener has, since its load balancer would be turned away.
func (a Admission) checkProxyPorts(listeners []net.Listener) error {
	for _, proxy := range a.Proxies {
		hasPort := func(ln net.Listener) bool { return portOf(ln.Addr()) == proxy.Port }
		if proxy.Port != 0 && !slices.ContainsFunc(listeners, hasPort) {
			return fmt.Errorf("--proxy-protocol-from names the port %d, which no --listen has: "+
				"give the broker's own port, and not the load balancer's", proxy.Port)
		}
	}
	return nil
}

// skippingProxyHeaders lets load balancers begin their health checks with a PROXY header, as an AWS Network
// Load Balancer does. The header is optional, since the kubelet and Prometheus may share their networks, and
// for the same reason the address in it is not believed.
func (a Admission) skippingProxyHeaders(ln net.Listener) net.Listener {
	return &proxyproto.Listener{
		Listener: ln, ReadHeaderTimeout: proxyHeaderTimeout,
		ConnPolicy: func(conn proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) {
			from := ipOf(conn.Upstream)
			if slices.ContainsFunc(a.Proxies, func(proxy Proxy) bool { return proxy.Network.Contains(from) }) {
				return proxyproto.IGNORE, nil
			}
			return proxyproto.SKIP, nil
		},
	}
}

func portOf(address net.Addr) int { return address.(*net.TCPAddr).Port }

func ipOf(address net.Addr) netip.Addr {
	return address.(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
}

// readProxyHeader returns the connection with the client address that its PROXY header gives. It returns nil, and no
// error, if the connection closes before its first byte, as that of a health check does.
func readProxyHeader(ctx context.Context, socket *net.TCPConn) (*proxiedConn, error) {
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	_ = socket.SetReadDeadline(time.Now().Add(proxyHeaderTimeout))
	in := bufio.NewReader(socket)
	_, err := in.Peek(1)
	if errors.Is(err, io.EOF) || ctx.Err() != nil {
		return nil, nil
	}
	var header *proxyproto.Header
	if err == nil {
		header, err = proxyproto.Read(in)
	}
	if err != nil {
		return nil, err
	}
	_ = socket.SetReadDeadline(time.Time{})
	proxied := &proxiedConn{TCPConn: socket, client: socket.RemoteAddr()}
	proxied.ahead, _ = in.Peek(in.Buffered())
	// With LOCAL or UNKNOWN, the load balancer speaks for itself.
	if source, _, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		proxied.client = source
	}
	return proxied, nil
}

// proxiedConn is a connection whose first bytes have been read already, and whose client may be behind a load
// balancer. It embeds the TCPConn itself, so that it keeps its vectored writes.
type proxiedConn struct {
	*net.TCPConn
	client net.Addr
	// ahead was read from the socket, and is what Read returns first.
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
