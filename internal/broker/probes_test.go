package broker_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/testkit/brokertest"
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
