package broker_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

var loopback = netip.MustParsePrefix("127.0.0.0/8")

// send connects, sends a PROXY header if there is one and then the request, and returns the connection.
func send(t *testing.T, address string, header *proxyproto.Header, request []byte) net.Conn {
	t.Helper()
	conn := must.Get(net.Dial("tcp", address))(t)
	t.Cleanup(func() { conn.Close() })
	must.Succeed(t, conn.SetDeadline(time.Now().Add(brokertest.Timeout)))
	if header != nil {
		request = append(must.Get(header.Format())(t), request...)
	}
	must.Get(conn.Write(request))(t)
	return conn
}

func proxyHeader(version byte) *proxyproto.Header {
	client := &net.TCPAddr{IP: net.IPv4(127, 0, 1, 1), Port: 1000}
	return proxyproto.HeaderProxyFromAddrs(version, client, client)
}

func TestHealthChecksMayBeginWithAProxyHeader(t *testing.T) {
	b := brokertest.Start(t, func(c *broker.Config) { c.Admission.Proxies = []broker.Proxy{{Network: loopback}} })
	local := &proxyproto.Header{Version: 2, Command: proxyproto.LOCAL, TransportProtocol: proxyproto.UNSPEC}
	for name, header := range map[string]*proxyproto.Header{
		"none": nil, "version 1": proxyHeader(1), "version 2": proxyHeader(2), "a balancer's own": local,
	} {
		conn := send(t, b.HTTPAddr, header, []byte("GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n"))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must.Succeed(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Errorf("with the header %q, /readyz answers %s", name, response.Status)
		}
	}
}

func TestAProxyNetworkCanBeOneListenersOwn(t *testing.T) {
	free := must.Get(net.Listen("tcp", "127.0.0.1:0"))(t)
	balanced := free.Addr().(*net.TCPAddr)
	cluster := brokertest.NewCluster(t, func(c *broker.Config) {
		c.Admission.Proxies = []broker.Proxy{{Network: loopback, Port: balanced.Port}}
	})
	if _, err := cluster.TryStart(); err == nil || !strings.Contains(err.Error(), "no --listen has") {
		t.Errorf("a port that is not a listener's gave %v", err)
	}
	free.Close()
	b := cluster.Start(func(c *broker.Config) { c.Listen = append(c.Listen, balanced.String()) })

	request := kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 1)
	for _, tc := range []struct {
		address string
		header  *proxyproto.Header
		served  bool
	}{
		{b.Addr, nil, true},
		{b.Addr, proxyHeader(2), false},
		{balanced.String(), nil, false},
		{balanced.String(), proxyHeader(2), true},
	} {
		_, err := io.ReadFull(send(t, tc.address, tc.header, request), make([]byte, 4))
		if (err == nil) != tc.served {
			t.Errorf("%+v gave %v", tc, err)
		}
	}
}

func TestAPodIsReadyFromWhenItServesUntilItStops(t *testing.T) {
	const podProbe = "/readyz?exclude=postgres"
	cluster := brokertest.NewCluster(t)
	postgres := pgproxy.Start(t, cluster.PostgresURL)
	config := broker.Defaults()
	config.PostgresURL, config.Bucket, config.DataDir = postgres.URL, cluster.Bucket, t.TempDir()
	config.Listen, config.HTTP, config.Lease = []string{"127.0.0.1:0"}, "127.0.0.1:0", 2*time.Second
	config.Logger, config.TrustPostgresStorage = slog.New(slog.DiscardHandler), true
	running := must.Get(broker.New(t.Context(), config))(t)
	b := &brokertest.Broker{HTTPAddr: running.HTTPAddress()}
	answers := func(path string, want int) func() bool {
		return func() bool { status, _ := get(t, b, path); return status == want }
	}

	opening := postgres.HoldStatement("INSERT INTO sessions")
	staying, leave := context.WithCancel(t.Context())
	var run sync.WaitGroup
	run.Go(func() { _ = running.Run(t.Context(), staying) })
	t.Cleanup(run.Wait)
	defer leave()
	opening.Await()
	if !answers(podProbe, http.StatusServiceUnavailable)() {
		t.Error("the pod is ready before it has served")
	}
	opening.Release()
	brokertest.Eventually(t, "the pod is ready", answers(podProbe, http.StatusOK))

	postgres.SetDown(true)
	brokertest.Eventually(t, "other balancers drop the broker", answers("/readyz", http.StatusServiceUnavailable))
	if !answers(podProbe, http.StatusOK)() {
		t.Error("the pod is not ready while Postgres is down")
	}
	postgres.SetDown(false)
	brokertest.Eventually(t, "the broker serves again", answers("/readyz", http.StatusOK))

	announcing := postgres.HoldStatement("SET draining")
	leave()
	announcing.Await()
	if !answers(podProbe, http.StatusServiceUnavailable)() {
		t.Error("the pod is ready while it stops")
	}
	announcing.Release()
}

// librdkafka needs brokers' addresses to differ, and musl finds a name in /etc/hosts only in its exact case.
func TestBrokersThatShareARangeOfPortsKeepTheirNamesCase(t *testing.T) {
	advertise := func(address string) brokertest.Option {
		return func(c *broker.Config) { c.Advertise = []string{address} }
	}
	cluster := brokertest.NewCluster(t, advertise("localhost:29092-29093"))
	invalid := []string{"localhost:9093-9092", "localhost:9092-", "localhost:0-9", "localhost:65535-65536"}
	for _, address := range invalid {
		if _, err := cluster.TryStart(advertise(address)); err == nil || !strings.Contains(err.Error(), "--advertise") {
			t.Errorf("%s gave %v", address, err)
		}
	}
	cluster.Start()
	cluster.Start()
	var listed []string
	answer := brokertest.Do[*kmsg.MetadataResponse](cluster.Start().Dial(), &kmsg.MetadataRequest{Version: 9})
	for _, b := range answer.Brokers {
		listed = append(listed, fmt.Sprint(b.Host, ":", b.Port))
	}
	// Only a broker beyond the range falls back on letter case.
	if want := []string{"localhost:29092", "localhost:29093", "Localhost:29092"}; !slices.Equal(listed, want) {
		t.Errorf("the brokers are listed as %q, want %q", listed, want)
	}
}
