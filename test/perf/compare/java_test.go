//go:build integration && linux

package compare

import (
	"crypto/rand"
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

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

// tool runs one of Kafka's own tools, and returns the numbers that summary finds in its output.
func (r *trial) tool(class string, summary *regexp.Regexp, topic *topic, args ...any) (numbers []float64) {
	args = append([]any{"--bootstrap-server", strings.Join(r.system.seeds(), ","), "--topic", topic.name}, args...)
	jvm := append(kafka.JVM{"-Duser.language=en", "-Duser.country=US"}, r.toolJVM...)
	cmd := jvm.Command(
		r.t.Context(),
		kafka.Classpath(r.t, kafka.Tools, kafka.Logger),
		"org.apache.kafka.tools."+class,
		words(args)...)
	output, err := cmd.CombinedOutput()
	match := summary.FindSubmatch(output)
	if err != nil || match == nil {
		r.t.Fatalf("on %s, %s: %v\n%s", r.side, cmd, err, output)
	}
	r.clientCPU += (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
	for _, text := range match[1:] {
		number, _ := strconv.ParseFloat(string(text), 64)
		numbers = append(numbers, number)
	}
	return numbers
}

// payloads writes lines for ProducerPerformance, which otherwise spends its time on random letters.
func (r *trial) payloads() string {
	const lines = 4096
	var text []byte
	for range lines {
		var noise [recordBytes / 4 * 3]byte
		_, _ = rand.Read(noise[:])
		text = append(base64.StdEncoding.AppendEncode(text, noise[:]), '\n')
	}
	path := filepath.Join(r.t.TempDir(), "payloads")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		r.t.Fatal(err)
	}
	return path
}

// javaProduce also waits for the checkpoint, which proves that Varve has every record.
func (r *trial) javaProduce(row string, topic *topic, records int64, args ...any) {
	args = append([]any{"--num-records", records, "--payload-file", r.payloads()}, args...)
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
