//go:build integration && linux

package limits

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/test/harness"
)

const balancerSource = "127.0.0.9"

// startBalancer returns the address of an HAProxy that connects to the broker from source.
func startBalancer(t *testing.T, b *harness.Broker, source, option string) string {
	bind, path := harness.FreeAddr(t), filepath.Join(t.TempDir(), "haproxy.cfg")
	config := fmt.Appendf(
		nil,
		"global\n maxconn 100\nlisten kafka\n mode tcp\n bind %s\n"+
			" timeout connect 1m\n timeout client 5m\n timeout server 5m\n"+
			" server broker %s source %s %s\n",
		bind,
		b.Addr,
		source,
		option,
	)
	if err := os.WriteFile(path, config, 0o600); err != nil {
		t.Fatal(err)
	}
	balancer := harness.NewProcess(t, "haproxy", harness.Program(t, "haproxy"), "-db", "-f", path)
	balancer.Launch()
	balancer.WaitUntil("to listen", func() bool {
		conn, err := net.Dial("tcp", bind)
		return err == nil && conn.Close() == nil
	})
	return bind
}

func sendFrom(t *testing.T, source, address string, req kmsg.Request) net.Conn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}).Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(harness.Timeout))
	if _, err := conn.Write(harness.Frame(req)); err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestBehindHAProxyTheBrokerSeesTheRealClient(t *testing.T) {
	b := harness.StartDev(t, "--lease", "30s", "--proxy-protocol-from", balancerSource,
		"--max-connections-per-address", "2", "--acls")
	logs := func(text string) {
		t.Helper()
		b.WaitUntil("to log "+text, func() bool { return strings.Contains(b.Log(), text) })
	}
	describe := &kmsg.DescribeACLsRequest{
		ResourceType:   kmsg.ACLResourceTypeAny,
		Operation:      kmsg.ACLOperationAny,
		PermissionType: kmsg.ACLPermissionTypeAny,
	}
	for i, option := range []string{"send-proxy", "send-proxy-v2"} {
		address := startBalancer(t, b, balancerSource, option)
		greedy, modest := fmt.Sprint("127.0.1.", i+1), fmt.Sprint("127.0.2.", i+1)
		for _, source := range []string{greedy, greedy, modest} {
			resp := new(kmsg.DescribeACLsResponse)
			receive(t, sendFrom(t, source, address, describe), resp)
			if resp.ErrorCode != kerr.ClusterAuthorizationFailed.Code {
				t.Fatalf("%s: error code %d", option, resp.ErrorCode)
			}
		}
		logs("principal=User:ANONYMOUS client=" + modest) // The address that the ACLs were asked about.
		requireClosed(t, sendFrom(t, greedy, address, describe))
	}
	logs("limit=connections-per-address client=127.0.1.1:")

	requireClosed(t, sendFrom(t, "127.0.0.1", startBalancer(t, b, "127.0.0.10", "send-proxy-v2"), describe))
	logs("it sent a PROXY header")
	requireClosed(t, sendFrom(t, balancerSource, b.Addr, describe))
	logs("must begin with a PROXY header")
	receive(t, sendFrom(t, "127.0.0.11", b.Addr, describe), describe.ResponseKind())
}
