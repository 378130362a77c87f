//go:build integration

package cluster

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

const stallPartitions = 100

// BenchmarkProduceStall reports the longest that the Java client waits for an acknowledgement while one of three
// brokers is stopped and started, killed, killed and restarted at once, or killed while the bucket is down.
func BenchmarkProduceStall(b *testing.B) {
	for _, mode := range harness.Size(addressModes, addressModes[:1]) {
		b.Run(mode.name, func(b *testing.B) {
			c := harness.StartCluster(b, harness.Options{Brokers: 3, OneAddress: mode.oneAddress, Proxy: true})
			load := startJavaLoad(b, c)
			for b.Loop() {
				load.measure("calm-ms", func() { time.Sleep(harness.Size(time.Second, 0)) })
				load.measure("restart-ms", func() {
					c.Brokers[0].Stop()
					rejoin(b, c, c.Brokers[0])
				})
				load.measure("kill-ms", func() {
					c.Brokers[1].Kill()
					awaitSpread(b, c, 2)
				})
				rejoin(b, c, c.Brokers[1])
				load.measure("kill-and-restart-ms", func() {
					c.Brokers[2].Kill()
					rejoin(b, c, c.Brokers[2])
				})
				journalToBucket(b, c, c.Brokers[0])
				load.measure("kill-bucket-down-ms", func() {
					c.Proxy.SetDown(true)
					c.Brokers[0].Kill()
					// The consumers need the bucket, which returns once each partition has taken a record without it.
					produceToEach(b, c.Brokers[1].Client(byHand()), "load", stallPartitions)
					c.Proxy.SetDown(false)
				})
				rejoin(b, c, c.Brokers[0])
			}
		})
	}
	if testing.Short() {
		return
	}
	b.Run("alone", func(b *testing.B) {
		c := harness.StartCluster(b, harness.Options{})
		load := startJavaLoad(b, c)
		for b.Loop() {
			load.measure("kill-and-restart-ms", c.ReplaceBrokers)
		}
	})
}

// rejoin starts a broker again, and waits until it has its share and the brokers watch each other.
func rejoin(t testing.TB, c *harness.Cluster, broker *harness.Broker) {
	broker.Start()
	awaitSpread(t, c, len(c.Brokers))
	awaitWatched(c)
}

// journalToBucket writes more than may go inline, until some of the broker's journal is in the bucket alone.
func journalToBucket(t testing.TB, c *harness.Cluster, broker *harness.Broker) {
	client := broker.Client(byHand(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	value := make([]byte, 200<<10)
	harness.Eventually(t, "a journal object", func() bool {
		records := make([]*kgo.Record, stallPartitions)
		for i := range records {
			records[i] = &kgo.Record{Topic: "load", Partition: int32(i), Value: value}
		}
		if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		return c.QueryInt(`
SELECT count(*) FROM journal j JOIN sessions s ON s.id = j.session
 WHERE j.data IS NULL AND s.peer_address = $1 AND NOT s.fenced`, broker.PeerAddr) > 0
	})
}

type javaLoad struct {
	b       *testing.B
	in      io.Writer
	out     *bufio.Reader
	longest map[string]int
}

// startJavaLoad creates a topic, and returns once the client is writing to it and reading it.
func startJavaLoad(b *testing.B, c *harness.Cluster) *javaLoad {
	c.Brokers[0].CreateTopic("load", stallPartitions)
	awaitWatched(c)
	classpath := kafka.Classpath(b, kafka.Logger, kafka.Clients)
	cmd := kafka.Java(b.Context(), classpath, "testdata/Load.java", c.Bootstrap(), "load")
	log, err := os.CreateTemp(b.TempDir(), "log")
	if err != nil {
		b.Fatal(err)
	}
	cmd.Stderr = log
	in, err := cmd.StdinPipe()
	if err != nil {
		b.Fatal(err)
	}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		_, _ = cmd.Wait(), log.Close() // The context has killed it.
		if text, _ := os.ReadFile(log.Name()); b.Failed() {
			b.Logf("the Java client's log ends:\n%s", text[max(0, len(text)-4000):])
		}
	})
	load := &javaLoad{b, in, bufio.NewReader(out), map[string]int{}}
	load.report()
	return load
}

// report waits until all that was sent has been consumed, and covers the time since the last call.
func (l *javaLoad) report() (waitMs, rebalances, failures int) {
	_, err := io.WriteString(l.in, "\n")
	if err == nil {
		_, err = fmt.Fscanln(l.out, &waitMs, &rebalances, &failures)
	}
	if err != nil {
		l.b.Fatalf("ask the Java client: %v", err)
	}
	return waitMs, rebalances, failures
}

// measure reports, under that unit, the longest wait that event has ever caused.
func (l *javaLoad) measure(unit string, event func()) {
	l.report()
	event()
	waitMs, rebalances, failures := l.report()
	if rebalances > 0 || failures > 0 {
		l.b.Errorf("for %s, assignments changed %d times and %d sends failed", unit, rebalances, failures)
	}
	l.longest[unit] = max(l.longest[unit], waitMs)
	l.b.ReportMetric(float64(l.longest[unit]), unit)
}
