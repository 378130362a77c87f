package broker_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func get(t *testing.T, b *brokertest.Broker, path string) (status int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + b.HTTPAddr + path)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(text)
}

func TestProfilesAreOptIn(t *testing.T) {
	cluster := brokertest.NewCluster(t)
	off, on := cluster.Start(), cluster.Start(func(c *broker.Config) { c.Profiling = true })
	const goroutines = "/debug/pprof/goroutine?debug=1"
	if status, _ := get(t, off, goroutines); status != http.StatusNotFound {
		t.Errorf("without --pprof, the status is %d", status)
	}
	if status, body := get(t, on, goroutines); status != http.StatusOK || !strings.Contains(body, "goroutine profile") {
		t.Errorf("with --pprof, the answer is %d %.100q", status, body)
	}
	if status, _ := get(t, on, "/debug/pprof/cmdline"); status != http.StatusNotFound {
		t.Errorf("the command line, which may hold passwords, has status %d", status)
	}
}

func TestHTTPConnectionsBeyondTheLimitWait(t *testing.T) {
	b := brokertest.Start(t)
	ask := func() net.Conn {
		conn := must.Get(net.Dial("tcp", b.HTTPAddr))(t)
		t.Cleanup(func() { conn.Close() })
		must.Get(io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"))(t)
		return conn
	}
	answered := func(conn net.Conn, within time.Duration) error {
		must.Succeed(t, conn.SetReadDeadline(time.Now().Add(within)))
		_, err := conn.Read(make([]byte, 1))
		return err
	}
	var last net.Conn
	for range 512 {
		last = ask()
		must.Succeed(t, answered(last, brokertest.Timeout))
	}
	waiting := ask()
	if err := answered(waiting, 200*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("one connection too many gave %v", err)
	}
	last.Close()
	must.Succeed(t, answered(waiting, brokertest.Timeout))
}
