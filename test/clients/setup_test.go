//go:build integration

package clients

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/varvelog/varve/test/kafka"
)

var setup = flag.String("setup", "kafka", "what the clients talk to")

var setups = map[string]func(*testing.T) cluster{
	"kafka": startKafka,
}

// cluster is a running set-up.
type cluster struct {
	addr    string
	brokers int
	// firstSegment returns the stored bytes of the only partition that has any.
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

// startKafka is the control: what fails here too is the suite's or a client's fault.
func startKafka(t *testing.T) cluster {
	dir := t.TempDir()
	server := kafka.Start(t, map[string]string{"log.dirs": dir, "log.cleaner.backoff.ms": "200"})
	return cluster{addr: server.Addr(), brokers: 1, firstSegment: func(t *testing.T, o *observer) []byte {
		segment, err := os.ReadFile(filepath.Join(dir, o.topic+"-0", firstSegmentName))
		if err != nil {
			t.Fatal(err)
		}
		return segment
	}}
}
