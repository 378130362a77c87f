package kafka

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/test/harness"
)

const startTimeout = 3 * time.Minute

// Server is a running Apache Kafka: one KRaft node, both broker and controller.
type Server struct {
	addr string
}

// Addr returns the host and port of the server's plaintext listener.
func (s *Server) Addr() string { return s.addr }

// Start starts Kafka on free loopback ports, waits until it serves, and stops it when the test ends. Entries of props
// replace or add to its properties; in them, $ADDR and $CONTROLLER stand for its two addresses.
func Start(t testing.TB, props map[string]string) *Server {
	t.Helper()
	classpath := Classpath(t, Broker, Logger)
	dir := t.TempDir()
	addr := harness.FreeAddr(t)
	all := singleNode(filepath.Join(dir, "data"))
	maps.Copy(all, props)
	config := filepath.Join(dir, "server.properties")
	if err := os.WriteFile(config, formatProperties(all, addr, harness.FreeAddr(t)), 0o600); err != nil {
		t.Fatal(err)
	}
	formatStorage(t, classpath, newClusterID(), config)

	// Kafka outlives t.Context, so that later cleanups can still reach it.
	running, stop := context.WithCancelCause(context.Background())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		stop(harness.RunCommand(Java(running, classpath, "kafka.Kafka", config)))
	}()
	t.Cleanup(func() {
		stop(nil)
		<-exited
	})
	if err := awaitBrokers(running, addr, 1); err != nil {
		t.Fatalf("start Kafka: %v", err)
	}
	return &Server{addr: addr}
}

// singleNode keeps Kafka's defaults except where one small node needs less.
func singleNode(dataDir string) map[string]string {
	return map[string]string{
		"process.roles":                        "broker,controller",
		"node.id":                              "1",
		"listeners":                            "PLAINTEXT://$ADDR,CONTROLLER://$CONTROLLER",
		"advertised.listeners":                 "PLAINTEXT://$ADDR",
		"controller.listener.names":            "CONTROLLER",
		"controller.quorum.voters":             "1@$CONTROLLER",
		"log.dirs":                             dataDir,
		"log.cleaner.dedupe.buffer.size":       "8388608",
		"group.initial.rebalance.delay.ms":     "0",
		"offsets.topic.num.partitions":         "1",
		"offsets.topic.replication.factor":     "1",
		"transaction.state.log.num.partitions": "1",
		"transaction.state.log.min.isr":        "1",

		"transaction.state.log.replication.factor":         "1",
		"share.coordinator.state.topic.min.isr":            "1",
		"share.coordinator.state.topic.replication.factor": "1",
	}
}

func formatProperties(props map[string]string, addr, controller string) []byte {
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "$ADDR", addr, "$CONTROLLER", controller)
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(props)) {
		text = fmt.Appendf(text, "%s=%s\n", key, escape.Replace(props[key]))
	}
	return text
}

// awaitBrokers returns once the node lists so many brokers, which it does only after the controller has unfenced them.
func awaitBrokers(ctx context.Context, addr string, count int) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		if err == nil && len(resp.Brokers) >= count {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
