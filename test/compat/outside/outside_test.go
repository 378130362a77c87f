//go:build outside && linux

package outside

import (
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness/kafka"
)

var (
	logs = flag.String("logs", "",
		"a `folder` that keeps each test's output; a test whose output is there is not run again")
	only = flag.String("only", "", "run only the top-level tests that match this `regexp`")
)

func TestOutsideSuites(t *testing.T) {
	if path := os.Getenv(batchVariable); path != "" {
		loadBatch(t, path).run(t)
		return
	}
	wanted, err := regexp.Compile(*only)
	if err != nil {
		t.Fatalf("-only: %v", err)
	}
	folder, err := filepath.Abs(cmp.Or(*logs, t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range suites {
		t.Run(s.name, func(t *testing.T) {
			version, moduleDir := s.locate(t)
			dir := filepath.Join(folder, s.name+"-"+version)
			jobs := slices.DeleteFunc(s.build(t, moduleDir, dir),
				func(j job) bool { return !wanted.MatchString(j.Name) })
			outcomes := map[string]map[string]string{}
			for _, broker := range []string{onKafka, onVarve} {
				t.Run(broker,
					func(t *testing.T) { outcomes[broker] = s.outcomesOn(t, broker, jobs, filepath.Join(dir, broker)) })
			}
			// -run may have left a broker out.
			if len(outcomes) == len(starters) {
				c := compare(outcomes[onKafka], outcomes[onVarve])
				c.checkDifferences(t, s.name)
				if *only == "" {
					c.checkManual(t, s.name, version)
				}
			}
		})
	}
}

// outcomesOn runs the jobs that have no log in dir, and reads all the logs.
func (s suite) outcomesOn(t *testing.T, broker string, jobs []job, dir string) map[string]string {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	jobs = slices.Clone(jobs)
	b := batch{Broker: broker, Skip: strings.Join(s.skip, "|"), Env: s.env}
	for i, j := range jobs {
		jobs[i].Log = filepath.Join(dir, j.Name+".log")
		if _, err := os.Stat(jobs[i].Log); err != nil {
			b.Jobs = append(b.Jobs, jobs[i])
		}
	}
	t.Logf("running %d of %d tests; their output is in %s", len(b.Jobs), len(jobs), dir)
	if len(b.Jobs) > 0 {
		if broker == onKafka {
			kafka.Classpath(t, kafka.Broker, kafka.Logger) // Fetched while there is a network.
		}
		runInNamespace(t, b)
	}
	outcomes := map[string]string{}
	for _, j := range jobs {
		readOutcomes(t, j, outcomes)
	}
	return outcomes
}
