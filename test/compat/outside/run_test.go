//go:build outside && linux

package outside

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/test/harness"
)

const (
	// testsAtOnce is how many tests run in parallel, since they spend most of their time asleep.
	testsAtOnce = 6
	testTimeout = "150s"
	// Kafka's controller answers before its broker has heard, and many tests race with that, so a test that fails there
	// is tried again. Varve gets one try.
	kafkaTries    = 5
	kafkaRetrying = 35 * time.Second
)

// batch is what one broker has to run.
type batch struct {
	Broker string
	Skip   string
	Env    []string
	Jobs   []job
}

// run starts the broker and leaves each job's output in its log.
func (b batch) run(t *testing.T) {
	if err := raiseLoopback(); err != nil {
		t.Fatalf("raise loopback: %v", err)
	}
	starters[b.Broker](t)
	var running errgroup.Group
	running.SetLimit(testsAtOnce)
	for _, j := range b.Jobs {
		running.Go(func() error { return b.runJob(t, j) })
	}
	if err := running.Wait(); err != nil {
		t.Fatal(err)
	}
}

func (b batch) runJob(t *testing.T, j job) error {
	tries := 1
	if b.Broker == onKafka {
		tries = kafkaTries
	}
	var output []byte
	for start := time.Now(); tries > 0 && time.Since(start) < kafkaRetrying; tries-- {
		cmd := harness.Command(t.Context(), j.Binary, "-test.v=test2json", "-test.parallel=8",
			"-test.run="+j.Pattern, "-test.skip="+b.Skip, "-test.timeout="+testTimeout)
		cmd.Dir, cmd.Env = j.Dir, b.Env
		var err error
		if output, err = cmd.CombinedOutput(); err == nil {
			break
		}
		if _, ran := errors.AsType[*exec.ExitError](err); !ran {
			return err
		}
		// A panic can come after the test's own verdict.
		output = append(output, "\n\x16--- FAIL: "+j.Test+" ("+err.Error()+")\n"...)
	}
	return os.WriteFile(j.Log, output, 0o644)
}

func (b batch) save(t *testing.T) (path string) {
	path = filepath.Join(t.TempDir(), "batch.json")
	text, err := json.Marshal(b)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func loadBatch(t *testing.T, path string) (b batch) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &b)
	}
	if err != nil {
		t.Fatal(err)
	}
	return b
}

const (
	passed  = "pass"
	failed  = "fail"
	skipped = "skip"
)

// verdictLine matches the lines that -test.v=test2json marks with ^V.
var verdictLine = regexp.MustCompile(`\x16 *(?:=== RUN|--- (PASS|FAIL|SKIP):) +(\S+)`)

// readOutcomes adds the outcome of a job's test and of each subtest. One that began and never ended has failed.
func readOutcomes(t *testing.T, j job, into map[string]string) {
	output, err := os.ReadFile(j.Log)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range verdictLine.FindAllStringSubmatch(string(output), -1) {
		if top, _, _ := strings.Cut(match[2], "/"); top != j.Test {
			continue
		}
		name := j.Name + strings.TrimPrefix(match[2], j.Test)
		into[name] = failed
		if match[1] != "" {
			into[name] = strings.ToLower(match[1])
		}
	}
}
