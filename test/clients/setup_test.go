//go:build integration

package clients

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/kafka"
	"github.com/varvelog/varve/tiering/segment"
)

var setup = flag.String("setup", "one-broker", "what the clients talk to")

var setups = map[string]func(*testing.T) cluster{
	"one-broker":    func(t *testing.T) cluster { return startVarve(t, 1) },
	"three-brokers": func(t *testing.T) cluster { return startVarve(t, 3) },
	"haproxy":       startBehindHAProxy,
	"kafka":         startKafka,
}

// cluster is a running set-up.
type cluster struct {
	addr    string
	brokers []string
	// firstSegment returns the stored bytes of a topic's first partition, if no other has any.
	firstSegment func(*testing.T, *observer) []byte
}

func startCluster(t *testing.T) cluster {
	t.Helper()
	start := setups[*setup]
	if start == nil {
		t.Fatalf("-setup is %q, want one of %q", *setup, slices.Sorted(maps.Keys(setups)))
	}
	return start(t)
}

func startVarve(t *testing.T, brokers int, flags ...string) cluster {
	varve := harness.StartCluster(t, harness.Options{
		Brokers: brokers,
		// Short, so that clients meet checkpoints in the midst of their work.
		Flags: append([]string{"--checkpoint-interval", "2s"}, flags...),
	})
	return cluster{addr: varve.Brokers[0].Addr, brokers: varve.Seeds(), firstSegment: func(t *testing.T, _ *observer) []byte {
		return firstObject(t, varve.MinIO)
	}}
}

// startBehindHAProxy gives three brokers one address, where each new connection reaches the next broker.
func startBehindHAProxy(t *testing.T) cluster {
	front := harness.FreeAddr(t)
	advertised := strings.Replace(front, "127.0.0.1", "localhost", 1)
	c := startVarve(t, 3, "--advertise", advertised)
	c.addr = advertised

	config := []byte("listen kafka\n mode tcp\n balance roundrobin\n maxconn 1000\n bind " + front +
		"\n timeout connect 10s\n timeout client 10m\n timeout server 10m\n")
	for i, broker := range c.brokers {
		config = fmt.Appendf(config, " server broker%d %s\n", i, broker)
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	if err := os.WriteFile(file, config, 0o600); err != nil {
		t.Fatal(err)
	}
	haproxy := harness.NewProcess(t, "haproxy", harness.Program(t, "haproxy"), "-db", "-f", file)
	haproxy.Launch()
	haproxy.WaitUntil("to listen", func() bool {
		conn, err := net.Dial("tcp", front)
		return err == nil && conn.Close() == nil
	})
	return c
}

// firstObject waits for a segment that has an object of its own, and returns it.
func firstObject(t *testing.T, store *harness.MinIO) []byte {
	var keys []string
	harness.Eventually(t, "a segment in the bucket", func() bool {
		keys = slices.DeleteFunc(store.Keys(segment.SegmentsFolder), func(key string) bool { return path.Ext(key) != ".log" })
		return len(keys) > 0
	})
	object, err := store.Client.GetObject(t.Context(), harness.BucketName, keys[0], minio.GetObjectOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer object.Close()
	data, err := io.ReadAll(object)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// startKafka is the control: what fails here too is the suite's or a client's fault.
func startKafka(t *testing.T) cluster {
	dir := t.TempDir()
	server := kafka.Start(t, map[string]string{"log.dirs": dir, "log.cleaner.backoff.ms": "200"})
	return cluster{addr: server.Addr(), brokers: []string{server.Addr()}, firstSegment: func(t *testing.T, o *observer) []byte {
		data, err := os.ReadFile(filepath.Join(dir, o.topic+"-0", firstSegmentName))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}}
}
