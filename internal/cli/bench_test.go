package cli

import (
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/internal/bench"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

func TestBenchLeavesOnlyATopicThatWasNamed(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	lines := strings.Split(term.do("bench --records 500"), "\n")
	if len(lines) != 4 || strings.Fields(lines[1])[1] != "500" || strings.Fields(lines[2])[1] != "500" {
		t.Errorf("the table is %q, want 500 records each way", lines)
	}
	wrote := decoded[bench.Result](
		term,
		"bench load --create --partitions 3 --records 90 --record-size 100 --consumers 0 --compression lz4",
	)
	read := decoded[bench.Result](term, "bench load --producers 0 --consumers 3")
	same(t, "bytes written and read", []int64{wrote.Produce.Bytes, read.Consume.Bytes}, []int64{9000, 9000})
	term.prints("topic list", "TOPIC PARTITIONS load 3")

	term.fails("", "bench laod", `did you mean "load"?`)
	term.fails("", "bench load --partitions 4", "has 3 partitions")
	term.fails("", "bench load --consumers 4", "only 3 partitions")
	term.fails("", "bench --producers 0", "existing topic")
	term.fails("", "bench --producers 0 --consumers 0", "nothing to do")
	term.fails("", "bench --rate -1", "--rate")
	term.fails("", "bench --record-size 10", "at least 36 bytes")
	term.fails("", "bench --record-size 1MiB", "--batch-size must exceed")
	term.fails("", "bench --in-flight 1KiB --producers 2", "--in-flight")
	term.fails("", "bench --in-flight 1TiB", "at most 4GiB")
	term.fails("", "bench --warmup 1m", "must be shorter")
	term.fails("", "bench --compression brotli", `"brotli"`)
	term.fails("", "bench --records 1 --record-size 2MiB --batch-size 3MiB", "MESSAGE_TOO_LARGE")
	term.prints("topic list", "TOPIC PARTITIONS load 3")
}

func TestBenchLogsInOverTLS(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	term := terminal{t, brokertest.Start(t, brokertest.Secured("SASL_SSL", ca.Issue(t, "broker")))}
	line := "bench --records 20 --tls-ca " + ca.CertFile + " --user admin --password-file " + certtest.WriteFile(
		t,
		"password",
		rights.Password,
	)
	for _, mechanism := range []string{"plain", "scram-sha-512"} {
		same(
			t,
			"records read with "+mechanism,
			decoded[bench.Result](term, line+" --sasl-mechanism "+mechanism).Consume.Records,
			20,
		)
	}
}

func TestBenchProgressLine(t *testing.T) {
	sofar := bench.Result{
		Produce: &bench.Flow{Seconds: 4.2, MBPerSecond: 120.04, Latency: &bench.Latency{P99: 31.26}},
		Consume: &bench.Flow{Seconds: 4.1, MBPerSecond: 118},
	}
	same(t, "the line", benchProgress(sofar), "4 s  produce 120.0 MB/s, p99 31.3 ms  consume 118.0 MB/s")
}
