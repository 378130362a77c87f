//go:build integration

package connect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

// workerProperties leaves the internal topics at their defaults: 1, 25 and 5 partitions, of three replicas.
const workerProperties = `
bootstrap.servers=%s
listeners=http://%s
group.id=workers
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
consumer.isolation.level=read_committed
plugin.discovery=service_load
offset.flush.interval.ms=500
scheduled.rebalance.max.delay.ms=0
session.timeout.ms=6000
heartbeat.interval.ms=1000
consumer.session.timeout.ms=6000
consumer.heartbeat.interval.ms=1000
`

func startVarve(t *testing.T, brokers int) *harness.Cluster {
	return harness.StartCluster(t, harness.Options{Brokers: brokers, Flags: []string{
		"--checkpoint-interval", "2s", "--compaction-interval", "1s",
		"--group-initial-delay", "0s", "--auto-create-topics=false",
	}})
}

// newProgram prepares one of Connect's main classes, which take a file of properties.
func newProgram(t *testing.T, name, classpath, mainClass, properties string) *kafka.Process {
	file := filepath.Join(t.TempDir(), "properties")
	if err := os.WriteFile(file, []byte(properties), 0o600); err != nil {
		t.Fatal(err)
	}
	return kafka.NewProcess(t, name, classpath, mainClass, file)
}

// worker is a Connect worker in distributed mode, with its REST API on loopback.
type worker struct {
	*kafka.Process
	t    *testing.T
	addr string
}

func newWorker(t *testing.T, bootstrap string) *worker {
	addr := harness.FreeAddr(t)
	properties := fmt.Sprintf(workerProperties, bootstrap, addr)
	jars := kafka.Classpath(t, kafka.Connect, kafka.Logger)
	classpath := kafka.Compile(t, filepath.Join("testdata", "plugin"), jars)
	process := newProgram(t, "the worker", classpath, "org.apache.kafka.connect.cli.ConnectDistributed", properties)
	return &worker{Process: process, t: t, addr: addr}
}

// call sends body, and decodes the answer into reply, as JSON. Either may be nil.
func (w *worker) call(method, path string, body, reply any) error {
	var payload []byte
	if body != nil {
		var err error
		if payload, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(harness.Context(w.t), method, "http://"+w.addr+path,
		bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	case reply == nil:
		return nil
	}
	return json.Unmarshal(answer, reply)
}

// do repeats a call, which a worker refuses while it starts or rebalances.
func (w *worker) do(method, path string, body, reply any) {
	w.t.Helper()
	w.Await(method+" "+path, func() error { return w.call(method, path, body, reply) })
}
