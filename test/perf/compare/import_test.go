//go:build integration && linux

package compare

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/importer"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// importing times varve import start --once, from its launch to its exit, right after a bulk produce of as many bytes
// and partitions into the same cluster. In both, the topic exists before the clock starts. The source is filled before
// either, so that both find the machine's memory in the same state.
func importing(partitions int) func(*trial) {
	return func(r *trial) {
		r.start(setup{})
		source := r.importSource(partitions)
		original := source.newTopic(partitions)
		r.importOnce(source)
		source.bench(original, bulkFlags(r.bytes)...)

		produced := r.produce(r.newTopic(partitions), bulkFlags(r.bytes))
		r.measure(fmt.Sprint("import-", partitions), func() report.Figures {
			figures := r.importOnce(source)
			r.system.checkpoint(original)
			figures[report.ProduceRate] = produced[report.Rate]
			return figures
		})
	}
}

// importSource returns a trial on one more cluster, of one node. That is a Kafka, except where it would take too long:
// to start for a tiny run, or to create thousands of logs.
func (r *trial) importSource(partitions int) *trial {
	source := *r
	if *full && partitions == bulkPartitions {
		source.system = kafkaSystem{r.t, kafka.StartCluster(r.t, 1, r.brokerJVM, nil)}
	} else {
		// It serves the records from its hot segments, and makes no checkpoint by age while the clock runs.
		flags := []string{"--checkpoint-interval", "10m"}
		source.system = startVarve(r.t, r.environment, report.Varve, 1, setup{flags: flags})
	}
	return &source
}

func (r *trial) importOnce(source *trial) report.Figures {
	cmd := harness.Command(r.t.Context(), harness.Binary(r.t), "import", "start", "--once", "--json",
		"--timeout", harness.Timeout.String(),
		"--from", strings.Join(source.system.seeds(), ","), "--brokers", strings.Join(r.system.seeds(), ","))
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = harness.Env(), &stderr
	began := time.Now()
	output, err := cmd.Output()
	seconds := time.Since(began).Seconds()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	var plan importer.Plan
	must.Succeed(r.t, json.Unmarshal(output, &plan))
	r.clientCPU += (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
	// The rate of a producer counts only its records' values, so this one does too.
	bytes := float64(plan.Topics[0].Offsets * recordBytes)
	return report.Figures{
		report.Rate: bytes / 1e6 / seconds, report.Gigabytes: bytes / 1e9,
		report.ImporterMiB: float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / (1 << 10),
	}
}
