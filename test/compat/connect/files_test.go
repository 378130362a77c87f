//go:build integration

package connect

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/test/harness"
)

const linesPerStep = 200

// pipeline is a file that a source connector copies to a topic, and a sink connector to another file.
type pipeline struct {
	t             *testing.T
	worker        *worker
	admin         *kadm.Client
	topic         *harness.Follower
	input, output string
	written       []string
}

func TestConnectorsSurviveRestarts(t *testing.T) {
	t.Parallel()
	cluster := startVarve(t, 3)
	broker := cluster.Brokers[0]
	broker.CreateTopic("lines", 1)
	dir := t.TempDir()
	w := newWorker(t, cluster.Bootstrap())
	p := &pipeline{
		t: t, worker: w, admin: kadm.NewClient(broker.Client()), topic: broker.Follow("lines"),
		input: filepath.Join(dir, "input"), output: filepath.Join(dir, "output"),
	}
	connectors := map[string]map[string]string{
		"source": {
			"name":                 "source",
			"connector.class":      "LineSource",
			"topic":                "lines",
			"file":                 p.input,
			"exactly.once.support": "required",
		},
		"sink": {"name": "sink", "connector.class": "LineSink", "topics": "lines", "file": p.output},
	}

	if err := os.WriteFile(p.input, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	w.Launch()
	w.do(http.MethodGet, "/health", nil, nil)
	w.do(http.MethodPut, "/connectors/deleted/config",
		map[string]string{"connector.class": "LineSink", "topics": "lines", "file": os.DevNull}, nil)
	w.do(http.MethodDelete, "/connectors/deleted", nil, nil)
	for name, config := range connectors {
		w.do(http.MethodPut, "/connectors/"+name+"/config", config, nil)
	}
	p.addLines("at first")

	cluster.ReplaceBrokers()
	p.addLines("after the brokers were killed")

	w.Crash()
	w.Launch()
	p.addLines("after the worker was killed")

	// Everything is stopped, so that the last worker can find its state only in compacted topics in the bucket.
	w.Terminate()
	w.Wait()
	for _, topic := range []string{"connect-configs", "connect-offsets"} {
		compact(t, cluster, p.admin, topic)
	}
	cluster.ReplaceBrokers()
	w.Launch()
	p.addLines("after all had stopped")
	requireConnectors(t, w, connectors)
}

func compact(t *testing.T, cluster *harness.Cluster, admin *kadm.Client, topic string) {
	altered, err := admin.AlterTopicConfigs(harness.Context(t),
		[]kadm.AlterConfig{{Name: "min.cleanable.dirty.ratio", Value: new("0")}}, topic)
	if err != nil || altered[0].Err != nil {
		t.Fatalf("alter %s: %v, %v", topic, altered, err)
	}
	cluster.AwaitCompacted(topic)
}

func requireConnectors(t *testing.T, w *worker, want map[string]map[string]string) {
	var got map[string]struct {
		Info struct{ Config map[string]string }
	}
	w.do(http.MethodGet, "/connectors?expand=info", nil, &got)
	if len(got) != len(want) {
		t.Errorf("the connectors are %v, want %v", got, want)
	}
	for name, config := range want {
		if !maps.Equal(got[name].Info.Config, config) {
			t.Errorf("%s has the configuration %v, want %v", name, got[name].Info.Config, config)
		}
		w.Await(name+" to be reported running", func() error {
			var status struct {
				Tasks []struct{ State, Trace string }
			}
			err := w.call(http.MethodGet, "/connectors/"+name+"/status", nil, &status)
			if err == nil && (len(status.Tasks) != 1 || status.Tasks[0].State != "RUNNING") {
				return fmt.Errorf("its tasks are %v", status.Tasks)
			}
			return err
		})
	}
}

// addLines adds lines to the input, and requires every line so far once in the topic and once in the output. A
// connector that lost its offset would repeat some.
func (p *pipeline) addLines(when string) {
	p.t.Helper()
	file, err := os.OpenFile(p.input, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		p.t.Fatal(err)
	}
	var text strings.Builder
	for range linesPerStep {
		line := fmt.Sprintf("line %d, %s\n", len(p.written), when)
		p.written = append(p.written, line)
		text.WriteString(line)
	}
	_, err = file.WriteString(text.String())
	if err := errors.Join(err, file.Close()); err != nil {
		p.t.Fatal(err)
	}

	p.worker.Await("the source "+when, func() error {
		var lines []string
		for _, record := range p.topic.Records() {
			lines = append(lines, string(record.Value)+"\n")
		}
		return compare(p.t, "the topic", lines, p.written)
	})
	// A sink delivers at least once, so the test waits for its commit. Only then is it sure that no line comes again.
	last := p.topic.Records()[len(p.written)-1].Offset
	p.worker.Await("the sink "+when, func() error {
		offsets, err := p.admin.FetchOffsets(p.t.Context(), "connect-sink")
		if at := offsets["lines"][0].At; at <= last {
			return errors.Join(fmt.Errorf("it has committed offset %d, and the last line has %d", at, last), err)
		}
		return nil
	})
	output, err := os.ReadFile(p.output)
	if err != nil {
		p.t.Fatal(err)
	}
	if err := compare(p.t, "the output", slices.Collect(strings.Lines(string(output))), p.written); err != nil {
		p.t.Fatal(err)
	}
}

// compare fails the test if got is not a prefix of want, and returns an error while got is shorter.
func compare(t *testing.T, what string, got, want []string) error {
	t.Helper()
	for i, item := range got {
		if i == len(want) {
			t.Fatalf("%s has %q after its %d items", what, item, i)
		}
		if item != want[i] {
			t.Fatalf("item %d of %s is %q, want %q", i, what, item, want[i])
		}
	}
	if len(got) < len(want) {
		return fmt.Errorf("%s has %d of %d items", what, len(got), len(want))
	}
	return nil
}
