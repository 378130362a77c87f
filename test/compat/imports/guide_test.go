//go:build integration

package imports

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
)

// guide runs the commands of docs/how-to/migrating.md, with only the two addresses changed.
type guide struct {
	t *testing.T
	// steps are the blocks of commands that have not been run yet.
	steps []string
	// exports is the first block, which sets the variables of the reader's shell.
	exports string
}

func openGuide(t *testing.T, kafkaAddr, varveAddr string) *guide {
	page := string(must.Get(os.ReadFile(filepath.Join(harness.Checkout(t), "docs", "how-to", "migrating.md")))(t))
	page, _, _ = strings.Cut(page, "## With MirrorMaker")
	page = strings.NewReplacer("kafka.example.com:9092", kafkaAddr, "varve.example.com:9092", varveAddr).Replace(page)
	g := &guide{t: t}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(page, -1) {
		g.steps = append(g.steps, block[1])
	}
	g.exports = g.next("export")
	return g
}

// next returns the next step, which must have the words that the test expects.
func (g *guide) next(words string) string {
	g.t.Helper()
	if len(g.steps) == 0 || !strings.Contains(g.steps[0], words) {
		g.t.Fatalf("the guide's next step is not %q; it has %q left", words, g.steps)
	}
	step := g.steps[0]
	g.steps = g.steps[1:]
	return step
}

func (g *guide) shellArgs(script string) []string {
	return []string{"-e", "-o", "pipefail", "-c", g.exports + script}
}

func (g *guide) env() []string {
	return append(harness.Env(), "PATH="+filepath.Dir(harness.Binary(g.t))+":"+os.Getenv("PATH"))
}

// background prepares a step that goes on running. The shell replaces itself, so that a signal reaches the command.
func (g *guide) background(step string) *harness.Process {
	process := harness.NewProcess(g.t, "the importer", "bash", g.shellArgs("exec "+step)...)
	process.Env = g.env()
	return process
}

// try returns what a script writes to standard output. An error has what it wrote to standard error too.
func (g *guide) try(script string) (string, error) {
	cmd := harness.Command(g.t.Context(), "bash", g.shellArgs(script)...)
	cmd.Env = g.env()
	output, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = errors.New(script + ": " + string(output) + string(failed.Stderr))
	}
	return string(output), err
}

func (g *guide) run(script string) string {
	g.t.Helper()
	return must.Get(g.try(script))(g.t)
}
