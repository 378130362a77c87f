//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
)

// TestTutorial runs each command in the console blocks of docs/tutorial.md, and expects the output that the page shows.
func TestTutorial(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(harness.Checkout(t), "docs", "tutorial.md"))
	must.Succeed(t, err)
	var transcript strings.Builder
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)```").FindAllSubmatch(page, -1) {
		transcript.Write(block[1])
	}
	steps := regexp.MustCompile(`(?m)^\$ `).Split(transcript.String(), -1)[1:]
	if len(steps) == 0 {
		t.Fatal("the tutorial has no commands")
	}

	dev := harness.NewBroker(t, "dev")
	dev.Start()
	folder, bin := t.TempDir(), t.TempDir()
	must.Succeed(t, os.Symlink(dev.DataDir, filepath.Join(folder, ".varve")))
	must.Succeed(t, os.Symlink(harness.Binary(t), filepath.Join(bin, "varve")))
	path := bin + string(os.PathListSeparator) + os.Getenv("PATH")

	timestamp := regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z`)
	for _, step := range steps {
		line, want, _ := strings.Cut(step, "\n")
		// The reader is told to stop the broker before the replay.
		if strings.HasPrefix(line, "varve replay") && dev.Running() {
			dev.Stop()
		}
		cmd := harness.Command(harness.Context(t), "sh", "-c", line)
		cmd.Dir = folder
		cmd.Env = append(harness.Env(), "PATH="+path, "VARVE_BROKERS="+dev.Addr)
		got, err := cmd.CombinedOutput()
		diff := cmp.Diff(timestamp.ReplaceAllString(want, "TIME"), timestamp.ReplaceAllString(string(got), "TIME"))
		if err != nil || diff != "" {
			t.Fatalf("%s: error %v, and output (-page +got):\n%s", line, err, diff)
		}
	}
}
