//go:build integration && linux

package compare

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/test/perf/compare/report"
)

var (
	// The last summary is that of the records after the warm-up, if there was one.
	producerSummary = regexp.MustCompile(
		`(?s).*records sent, ([\d.]+) records/sec[^\n]* (\d+) ms 50th[^\n]* (\d+) ms 99th`,
	)
	// The fifth column is the records read, and the last their rate without the time to join the group.
	consumerSummary = regexp.MustCompile(`(?m)^\d{4}-(?:[^,]*, ){4}(\d+), .*, ([\d.]+)$`)
)

// javaTools runs Kafka's own tools. Any goroutine may use it.
type javaTools struct {
	jvm            kafka.JVM
	classpath, dir string
}

func (r *trial) javaTools() javaTools {
	jvm := append(kafka.JVM{"-Duser.language=en", "-Duser.country=US"}, r.toolJVM...)
	return javaTools{jvm, kafka.Classpath(r.t, kafka.Tools, kafka.Logger), r.t.TempDir()}
}

// writeConfig returns a file for --command-config. Unlike --command-property, that takes a value with an equals sign.
func (tools javaTools) writeConfig(properties ...string) (path string, err error) {
	path = filepath.Join(tools.dir, rand.Text())
	return path, os.WriteFile(path, []byte(strings.Join(properties, "\n")), 0o600)
}

// run returns the numbers that summary finds in a tool's output, and the tool's CPU time.
func (tools javaTools) run(
	ctx context.Context, class string, summary *regexp.Regexp, seeds []string, topic string, args ...any,
) (numbers []float64, cpu time.Duration, err error) {
	args = append([]any{"--bootstrap-server", strings.Join(seeds, ","), "--topic", topic}, args...)
	cmd := tools.jvm.Command(ctx, tools.classpath, "org.apache.kafka.tools."+class, words(args)...)
	output, err := cmd.CombinedOutput()
	match := summary.FindSubmatch(output)
	if err != nil || match == nil {
		return nil, 0, errors.Join(err, fmt.Errorf("%s gave no summary:\n%s", cmd, output))
	}
	for _, text := range match[1:] {
		number, _ := strconv.ParseFloat(string(text), 64)
		numbers = append(numbers, number)
	}
	return numbers, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), nil
}

// tool runs a tool as the trial's client.
func (r *trial) tool(class string, summary *regexp.Regexp, topic *topic, args ...any) []float64 {
	numbers, cpu, err := r.javaTools().run(r.t.Context(), class, summary, r.system.seeds(), topic.name, args...)
	if err != nil {
		r.t.Fatalf("on %s: %v", r.side, err)
	}
	r.clientCPU += cpu.Seconds()
	return numbers
}

// payloads are random values of one size. The file at path has one on each line, for ProducerPerformance, which
// otherwise spends its time on random letters.
type payloads struct {
	lines [][]byte
	path  string
}

func (r *trial) newPayloads(size int) payloads {
	const totalBytes = 4 << 20
	noise := make([]byte, totalBytes/4*3)
	_, _ = rand.Read(noise)
	p := payloads{
		lines: slices.Collect(slices.Chunk(base64.StdEncoding.AppendEncode(nil, noise), size)),
		path:  filepath.Join(r.t.TempDir(), "payloads"),
	}
	must.Succeed(r.t, os.WriteFile(p.path, bytes.Join(p.lines, []byte("\n")), 0o600))
	return p
}

// javaProduce also waits for the checkpoint, which proves that Varve has every record.
func (r *trial) javaProduce(row string, topic *topic, records int64, args ...any) {
	args = append([]any{"--num-records", records, "--payload-file", r.newPayloads(recordBytes).path}, args...)
	r.measure(row, func() report.Figures {
		got := r.tool("ProducerPerformance", producerSummary, topic, args...)
		topic.records += records
		r.system.checkpoint(topic)
		return report.Figures{
			report.Rate:      got[0] * recordBytes / 1e6,
			report.AckP50:    got[1],
			report.AckP99:    got[2],
			report.Gigabytes: float64(records) * recordBytes / 1e9,
		}
	})
}

func javaDefault(r *trial) {
	r.start(setup{delays: farAway})
	r.javaProduce("java-default", r.newTopic(1), r.bytes/16/recordBytes, "--throughput", -1)
}

func javaLatency(r *trial) {
	r.start(setup{delays: farAway})
	// The tool's own JVM is cold, and needs longer than varve bench.
	warmup, timed := int64(2*r.warmup.Seconds()*quietRate), int64(r.span.Seconds()*quietRate)
	topic := r.newTopic(bulkPartitions)
	r.rehearse(topic)
	r.javaProduce("java-latency", topic, warmup+timed,
		"--throughput", quietRate, "--warmup-records", warmup, "--command-property", "linger.ms=0")
}

func javaBulk(r *trial) {
	topic := r.newTopic(bulkPartitions)
	r.javaProduce("java-produce", topic, r.bytes/2/recordBytes,
		"--throughput", -1, "--command-property", "batch.size=1048576", "buffer.memory=67108864", "linger.ms=10")
	if !r.wants("java-consume") {
		return
	}
	r.measure("java-consume", func() report.Figures {
		got := r.tool("ConsumerPerformance", consumerSummary, topic, "--num-records", topic.records,
			"--timeout", 60_000)
		if int64(got[0]) != topic.records {
			r.t.Fatalf("%s gave back %v of %d records", r.side, got[0], topic.records)
		}
		return report.Figures{report.Rate: got[1] * recordBytes / 1e6, report.Gigabytes: got[0] * recordBytes / 1e9}
	})
}
