package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// terminal runs client commands against one broker.
type terminal struct {
	t      *testing.T
	broker *brokertest.Broker
}

func newTerminal(t *testing.T) terminal { return terminal{t, brokertest.Start(t)} }

// parsing lets one command at a time read its flags, since the library's --help flag is a global.
var parsing sync.Mutex

// runInParallel is Run for tests that run at the same time.
func runInParallel(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	parsing.Lock()
	parsed := sync.OnceFunc(parsing.Unlock)
	defer parsed()
	list := commands()
	for _, command := range list {
		leaves := command.Subcommands
		if len(leaves) == 0 {
			leaves = []*cli.Command{command}
		}
		for _, leaf := range leaves {
			leaf.Before = func(*cli.Context) error { parsed(); return nil }
		}
	}
	return runCommands(ctx, list, args, stdin, stdout, stderr)
}

// run splits line at spaces, and puts --brokers last, where people tend to.
func (term terminal) run(ctx context.Context, line string, stdin io.Reader, stdout io.Writer) error {
	return runInParallel(ctx, append(strings.Fields(line), "--brokers", term.broker.Addr), stdin, stdout, io.Discard)
}

func (term terminal) try(input, line string) (output string, err error) {
	var stdout strings.Builder
	err = term.run(term.t.Context(), line, strings.NewReader(input), &stdout)
	return stdout.String(), err
}

func (term terminal) pipe(input, line string) (output string) {
	term.t.Helper()
	output, err := term.try(input, line)
	if err != nil {
		term.t.Fatalf("varve %s: %v", line, err)
	}
	return output
}

func (term terminal) do(line string) (output string) {
	term.t.Helper()
	return term.pipe("", line)
}

// prints compares word by word, since column widths vary.
func (term terminal) prints(line, want string) {
	term.t.Helper()
	if got := term.do(line); !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		term.t.Errorf("varve %s printed\n%.500s\nwant\n%.500s", line, got, want)
	}
}

func (term terminal) fails(input, line string, parts ...string) {
	term.t.Helper()
	_, err := term.try(input, line)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			term.t.Errorf("varve %s: got %v, want one line with %q", line, err, part)
		}
	}
}

func decoded[T any](term terminal, line string) (value T) {
	term.t.Helper()
	if err := json.Unmarshal([]byte(term.do(line+" --json")), &value); err != nil {
		term.t.Fatalf("varve %s --json: %v", line, err)
	}
	return value
}

// running is a command in the background.
type running struct {
	mu     sync.Mutex
	output bytes.Buffer
	// interrupt ends it as Ctrl-C does, which must be a success.
	interrupt func()
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.Write(p)
}

func (r *running) words() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Fields(r.output.String())
}

func (term terminal) start(line string) *running {
	ctx, cancel := context.WithCancel(context.Background())
	r, done := &running{}, make(chan error)
	go func() { done <- term.run(ctx, line, nil, r) }()
	r.interrupt = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			term.t.Errorf("varve %s: %v", line, err)
		}
	})
	term.t.Cleanup(r.interrupt)
	return r
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.2000s", what, diff)
	}
}
