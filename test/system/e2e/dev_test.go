//go:build integration

package e2e

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

func TestDevKeepsTextFromKcat(t *testing.T) {
	text := goSourceLines(t, 101_000_000)
	users := map[string]*syscall.Credential{"own user": nil}
	if os.Getuid() == 0 {
		const nobody = 65534
		users = map[string]*syscall.Credential{"root": nil, "ordinary user": {Uid: nobody, Gid: nobody}}
	}
	for name, user := range users {
		t.Run(name, func(t *testing.T) {
			dev := harness.NewBroker(t, "dev")
			if user != nil {
				dev.User = user
				dev.Env = append(dev.Env, "HOME="+dev.DataDir)
				if err := os.Chown(dev.DataDir, int(user.Uid), int(user.Gid)); err != nil {
					t.Fatal(err)
				}
			}
			dev.Start()
			dev.WaitUntil("to print its address", func() bool { return strings.Contains(dev.Log(), dev.Addr) })

			kcat(t, dev, bytes.NewReader(text), "-P")
			checkText(t, dev, "at first", text)

			dev.Crash()
			dev.Start()
			checkText(t, dev, "after kill -9", text)

			const more = "one more line\n"
			kcat(t, dev, strings.NewReader(more), "-P")
			dev.Stop()
			dev.Start()
			checkText(t, dev, "after a clean restart", slices.Concat(text, []byte(more)))
		})
	}
}

func kcat(t *testing.T, broker *harness.Broker, input io.Reader, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(
		harness.Context(t),
		harness.Program(t, "kcat"),
		append(args, "-b", broker.Addr, "-t", "text")...)
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr = input, &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%.2000s", cmd, err, complaints.String())
	}
	return output
}

func checkText(t *testing.T, broker *harness.Broker, when string, want []byte) {
	t.Helper()
	// By default librdkafka rests for a second whenever it has queued 100,000 records.
	got := kcat(t, broker, nil, "-C", "-e", "-q", "-X", "check.crcs=true", "-X", "queued.min.messages=1000000")
	if bytes.Equal(got, want) {
		return
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	t.Fatalf("%s kcat read %d bytes, want %d; from byte %d it read %.80q, want %.80q", when, len(got), len(want), same,
		got[same:], want[same:])
}

// goSourceLines returns at least size bytes of the Go source tree, less the lines that kcat does not send.
func goSourceLines(t *testing.T, size int) []byte {
	const maxLineBytes = 990_000
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	source := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	var text []byte
	for len(text) < size {
		err := fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || filepath.Ext(path) != ".go" || len(text) >= size {
				return err
			}
			file, err := fs.ReadFile(source, path)
			for line := range bytes.SplitSeq(file, []byte("\n")) {
				if len(line) > 0 && len(line) <= maxLineBytes {
					text = append(append(text, line...), '\n')
				}
			}
			return err
		})
		if err != nil || len(text) == 0 {
			t.Fatalf("read the Go source: %d bytes, %v", len(text), err)
		}
	}
	return text
}
