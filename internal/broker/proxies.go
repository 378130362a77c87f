package broker

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/pires/go-proxyproto"
)

// Proxy is a network of load balancers, whose connections must begin with a PROXY header.
type Proxy struct {
	Network netip.Prefix
	// Port is that of the listener which they connect to, or 0 for every listener.
	Port int
}

// expectsHeader reports whether a connection to a Kafka listener comes from a load balancer.
func (a Admission) expectsHeader(socket net.Conn) bool {
	from, port := addressOf(socket), portOf(socket.LocalAddr())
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
