package harness

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
)

// Balancer is HAProxy, running the configuration that deploy/ ships.
type Balancer struct {
	*Process
	// Addr is the value for --advertise and bootstrap.servers. It has a host name, because brokers cannot share an IP
	// address.
	Addr string

	bind string
}

// NewBalancer picks the balancer's address, which its brokers need first, and does not start it.
func NewBalancer(t testing.TB) *Balancer {
	t.Helper()
	bind := FreeAddr(t)
	return &Balancer{
		Process: NewProcess(t, "haproxy", Program(t, "haproxy"), "-db", "-f",
			filepath.Join(Checkout(t), "deploy", "haproxy.cfg")),
		Addr: "localhost:" + portOf(bind),
		bind: bind,
	}
}

// Start balances over the brokers, running or not, and waits until it takes connections.
func (b *Balancer) Start(brokers ...*Broker) {
	b.t.Helper()
	b.Env = append(b.Env, "KAFKA_BIND="+b.bind)
	for i, broker := range brokers {
		b.Env = append(b.Env,
			fmt.Sprintf("BROKER_%d=%s", i+1, broker.Addr),
			fmt.Sprintf("BROKER_%d_HTTP=%s", i+1, portOf(broker.HTTPAddr)))
	}
	b.Launch()
	b.WaitUntil("to listen", func() bool {
		conn, err := net.Dial("tcp", b.bind)
		return err == nil && conn.Close() == nil
	})
}

func portOf(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }
