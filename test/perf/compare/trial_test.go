//go:build integration && linux

package compare

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/bench"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

const topicPrefix = "compare-"

// trial is one run of a scenario on one side.
type trial struct {
	*environment
	t       *scope
	side    report.Side
	brokers int
	// results has an entry for each row that is wanted.
	results report.Results

	system    system // nil until start
	created   []*topic
	clientCPU float64
}

type topic struct {
	name       string
	partitions int
	records    int64
}

// start starts the side's cluster. A scenario calls it only if Varve needs a setup. Otherwise its first topic starts
// the cluster.
func (r *trial) start(s setup) {
	if r.side == report.Kafka {
		r.system = kafkaSystem{r.t, r.kafka}
	} else {
		r.system = startVarve(r.t, r.environment, r.side, r.brokers, s)
	}
}

// varve returns the system, in a scenario or a step that Kafka has no part in.
func (r *trial) varve() *varveSystem { return r.system.(*varveSystem) }

func (r *trial) clear() {
	if r.system != nil {
		r.system.clear(r.created)
	}
}

func (r *trial) wants(row string) bool {
	_, wanted := r.results[row]
	return wanted
}

// newTopic returns a topic in which each partition has taken a record, so that its leader serves and Kafka's followers
// are fetching. Settings are NAME=VALUE.
func (r *trial) newTopic(partitions int, settings ...string) *topic {
	if r.system == nil {
		r.start(setup{})
	}
	r.topics++
	created := &topic{name: fmt.Sprint(topicPrefix, r.topics), partitions: min(partitions, r.mostPartitions)}
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	withClient(r.t, r.system, func(client *kgo.Client) error {
		_, err := kadm.NewClient(client).
			CreateTopic(harness.Context(r.t), int32(created.partitions), -1, configs, created.name)
		return err
	})
	r.created = append(r.created, created)
	// A Kafka node hears of a topic only after its creation has been answered.
	withClient(r.t, r.system, func(client *kgo.Client) error {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &created.name}}
		for _, seed := range client.SeedBrokers() {
			harness.Eventually(r.t, "every broker to know the topic", func() bool {
				layout, err := request.RequestWith(r.t.Context(), seed)
				return err == nil && layout.Topics[0].ErrorCode == 0
			})
		}
		return nil
	})
	r.bench(created, "--records", created.partitions, "--consumers", 0)
	return created
}

// measure records what work returns and what resources it used, if the row is wanted.
func (r *trial) measure(row string, work func() report.Figures) {
	if !r.wants(row) {
		work()
		return
	}
	syscall.Sync()
	r.system.resetPeak()
	defer r.profile(row)()
	before := r.counters()
	figures := work()
	for metric, after := range r.counters() {
		figures[metric] = after - before[metric]
	}
	figures[report.PeakMiB] = float64(r.system.peakBytes()) / (1 << 20)
	if gigabytes := figures[report.Gigabytes]; gigabytes > 0 {
		figures[report.BrokerCPUPerGB] = figures[report.BrokerCPU] / gigabytes
		if gibibytes := gigabytes * 1e9 / (1 << 30); r.side != report.Kafka {
			figures[report.PutsPerGiB] = figures[report.Puts] / gibibytes
			figures[report.GetsPerGiB] = figures[report.Gets] / gibibytes
		}
	}
	r.record(row, figures)
}

func (r *trial) record(row string, figures report.Figures) {
	all := r.results[row]
	all.Add(r.side, figures)
	r.results[row] = all
}

func (r *trial) counters() report.Figures {
	totals := report.Figures{report.ClientCPU: r.clientCPU, report.HarnessCPU: cpuSeconds(r.t, os.Getpid())}
	maps.Copy(totals, r.system.counters())
	return totals
}

// generator is a running varve bench.
type generator struct {
	trial          *trial
	topic          *topic
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

func (r *trial) bench(topic *topic, flags ...any) bench.Result {
	return r.startBench(topic, flags...).wait()
}

func (r *trial) startBench(topic *topic, flags ...any) *generator {
	args := []string{
		"bench",
		topic.name,
		"--json",
		"--timeout",
		harness.Timeout.String(),
		"--brokers",
		strings.Join(r.system.seeds(), ","),
	}
	g := &generator{
		trial: r,
		topic: topic,
		cmd:   harness.Command(r.t.Context(), harness.Binary(r.t), append(args, words(flags)...)...),
	}
	g.cmd.Env, g.cmd.Stdout, g.cmd.Stderr = harness.Env(), &g.stdout, &g.stderr
	if err := g.cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	return g
}

// interrupt ends the run as Ctrl-C does.
func (g *generator) interrupt() bench.Result {
	_ = g.cmd.Process.Signal(os.Interrupt) // wait reports a generator that has died
	return g.wait()
}

func (g *generator) wait() (result bench.Result) {
	err := g.cmd.Wait()
	if err == nil {
		err = json.Unmarshal(g.stdout.Bytes(), &result)
	}
	if err != nil || result.Unverified > 0 {
		g.trial.t.Fatalf("on %s, %s: %v\n%s", g.trial.side, g.cmd, err, &g.stderr)
	}
	g.trial.clientCPU += result.CPUSeconds
	if result.Produce != nil {
		g.topic.records += result.Produce.Records
	}
	return result
}

func words(values []any) (all []string) {
	for _, value := range values {
		all = append(all, fmt.Sprint(value))
	}
	return all
}
