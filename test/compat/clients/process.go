//go:build integration

package clients

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/varvelog/varve/test/harness"
)

// Process is a running client program or tool.
type Process struct {
	name           string
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr output
	stopsOnSignal  bool

	exited chan struct{}
	err    error // Set before exited is closed.
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// start runs cmd, which must end with the test's context.
func start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{name: name, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	var err error
	if p.stdin, err = cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
	}()
	t.Cleanup(func() {
		<-p.exited
		if log := p.stderr.String(); t.Failed() && log != "" {
			t.Logf("%s logged:\n%s", name, log[max(0, len(log)-4096):])
		}
	})
	return p
}

func (p *Process) write(t testing.TB, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if _, err := io.WriteString(p.stdin, line+"\n"); err != nil {
			t.Fatalf("%s: %v", p.name, err)
		}
	}
}

// Stop ends the program's input and waits for it to finish without an error.
func (p *Process) Stop(t testing.TB) {
	t.Helper()
	if err := p.finish(t); err != nil {
		t.Fatalf("%s: %v", p.name, err)
	}
}

func (p *Process) finish(t testing.TB) error {
	t.Helper()
	// Both fail only if the program has ended already, which p.err explains.
	_ = p.stdin.Close()
	if p.stopsOnSignal {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
	}
	select {
	case <-p.exited:
	case <-time.After(harness.Timeout):
		t.Fatalf("%s still runs after %v, having printed %d lines", p.name, harness.Timeout, len(p.lines(t)))
	}
	return p.err
}

// lines returns the whole lines printed so far, unless the program has failed.
func (p *Process) lines(t testing.TB) []string {
	t.Helper()
	select {
	case <-p.exited:
		if p.err != nil {
			t.Fatalf("%s: %v", p.name, p.err)
		}
	default:
	}
	lines := strings.Split(p.stdout.String(), "\n")
	return lines[:len(lines)-1]
}

// Records returns the records printed so far, in the order of their arrival.
func (p *Process) Records(t testing.TB) []Record {
	t.Helper()
	var records []Record
	for _, line := range p.lines(t) {
		record, err := parseRecord(line)
		if err != nil {
			t.Fatalf("%s printed %q: %v", p.name, line, err)
		}
		records = append(records, record)
	}
	return records
}

// Ask writes one line and returns the next one that the program prints.
func (p *Process) Ask(t testing.TB, line string) string {
	t.Helper()
	answered := len(p.lines(t))
	p.write(t, line)
	eventually(t, func() error {
		if len(p.lines(t)) == answered {
			return fmt.Errorf("%s has not answered %q", p.name, line)
		}
		return nil
	})
	return p.lines(t)[answered]
}

// eventually polls until check returns nil. If the wait times out, it logs the last error.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	var finding error
	defer func() {
		if finding != nil {
			t.Log(finding)
		}
	}()
	harness.Eventually(t, "a change in what follows", func() bool {
		finding = check()
		return finding == nil
	})
}
