//go:build integration

package cluster

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

// BenchmarkProduceStall reports the longest that the Java client waits for an acknowledgement while each of three
// brokers in turn is restarted or killed.
func BenchmarkProduceStall(b *testing.B) {
	pause := harness.Size(5*time.Second, 0)
	for _, mode := range harness.Size(addressModes, addressModes[:1]) {
		b.Run(mode.name, func(b *testing.B) {
			c := harness.StartCluster(b, harness.Options{Brokers: 3, OneAddress: mode.oneAddress})
			c.Brokers[0].CreateTopic("load", 100)
			load := startJavaLoad(b, c.Bootstrap(), "load")
			load.report()
			var calm, restart, kill int
			for b.Loop() {
				time.Sleep(pause)
				load.report() // The first seconds are the JVM's.
				time.Sleep(pause)
				calm = max(calm, load.longestWait("in calm"))
				for _, broker := range c.Brokers {
					broker.Stop()
					broker.Start()
					awaitSpread(b, c, 3)
				}
				restart = max(restart, load.longestWait("in a rolling restart"))
				for _, broker := range c.Brokers[:harness.Size(3, 1)] {
					time.Sleep(pause) // A journal to replay.
					broker.Kill()
					awaitSpread(b, c, 2)
					kill = max(kill, load.longestWait("after kill -9"))
					broker.Start()
					awaitSpread(b, c, 3)
				}
			}
			b.ReportMetric(float64(calm), "calm-ms")
			b.ReportMetric(float64(restart), "restart-ms")
			b.ReportMetric(float64(kill), "kill-ms")
		})
	}
}

type javaLoad struct {
	b   *testing.B
	in  io.Writer
	out *bufio.Reader
}

func startJavaLoad(b *testing.B, bootstrap, topic string) *javaLoad {
	cmd := kafka.Java(b.Context(), kafka.Classpath(b, kafka.Logger, kafka.Clients), "testdata/Load.java", bootstrap,
		topic)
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
	return &javaLoad{b, in, bufio.NewReader(out)}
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

func (l *javaLoad) longestWait(when string) int {
	waitMs, rebalances, failures := l.report()
	if rebalances > 0 || failures > 0 {
		l.b.Errorf("%s, assignments changed %d times and %d sends failed", when, rebalances, failures)
	}
	return waitMs
}
