package harness

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const logTailLines = 40

// Process is a program that a test starts, signals and starts again. Its methods fail the test, so they belong on the
// test's goroutine.
type Process struct {
	// Changes to these take effect at the next Launch. If Env sets a variable twice, the later value counts.
	Program string
	Args    []string
	Env     []string
	User    *syscall.Credential // nil for the test's own
	// PipeLog has the test write the log, for a process that may be unable to write files.
	PipeLog bool

	t       testing.TB
	name    string
	logPath string
	cmd     *exec.Cmd
	exited  chan struct{} // closed once cmd has been reaped
}

// NewProcess prepares a process and does not start it. All its runs share one log.
func NewProcess(t testing.TB, name, program string, args ...string) *Process {
	p := &Process{
		Args:    args,
		Env:     Env(),
		t:       t,
		name:    name,
		Program: program,
		logPath: filepath.Join(t.TempDir(), "log"),
	}
	t.Cleanup(func() {
		if p.cmd == nil {
			return
		}
		_ = p.cmd.Process.Kill()
		<-p.exited
		if t.Failed() {
			lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
			t.Logf("the log of %s ends:\n%s", name, strings.Join(lines[max(0, len(lines)-logTailLines):], "\n"))
		}
	})
	return p
}

// Launch starts the process and waits for nothing.
func (p *Process) Launch() {
	p.t.Helper()
	if p.Running() {
		p.t.Fatalf("%s is already running", p.name)
	}
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		p.t.Fatal(err)
	}
	var output io.Writer = log
	if p.PipeLog {
		output = struct{ io.Writer }{log}
	}
	cmd := exec.Command(p.Program, p.Args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = p.Env, output, output
	cmd.SysProcAttr = childAttributes()
	cmd.SysProcAttr.Credential = p.User
	if err := cmd.Start(); err != nil {
		_ = log.Close()
		p.t.Fatalf("start %s: %v", p.name, err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the outcome stays in cmd.ProcessState
		_ = log.Close()
	}()
}

// Running reports whether the process has been launched and has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the id of the last process launched.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// WaitUntil polls until done reports true, and fails the test if the process exits first.
func (p *Process) WaitUntil(what string, done func() bool) {
	p.t.Helper()
	Eventually(p.t, p.name+" "+what, func() bool {
		p.t.Helper()
		if !p.Running() {
			p.t.Fatalf("%s has exited; waited for it %s", p.name, what)
		}
		return done()
	})
}

// Signal sends a signal. A process that has died by itself fails the test.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if !p.Running() {
		p.t.Fatalf("%s is not running", p.name)
	}
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("signal %s: %v", p.name, err)
	}
}

// Wait waits for the process to exit and returns its status, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		p.t.Fatalf("%s did not exit within %v", p.name, Timeout)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Crash ends the process with SIGKILL and leaves its files as they are.
func (p *Process) Crash() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Stop sends SIGTERM, and fails the test unless the process exits with status 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Terminate()
	p.WaitStopped()
}

// Terminate is the first half of Stop, for stopping several processes at once.
func (p *Process) Terminate() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
}

// WaitStopped is the second half of Stop.
func (p *Process) WaitStopped() {
	p.t.Helper()
	if status := p.Wait(); status != 0 {
		p.t.Fatalf("%s exited with status %d on SIGTERM", p.name, status)
	}
}

// Pause freezes the process. Its connections stay open.
func (p *Process) Pause() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
}

// Resume undoes Pause.
func (p *Process) Resume() {
	p.t.Helper()
	p.Signal(syscall.SIGCONT)
}

// Log returns what the process has written to standard output and error, over all its runs.
func (p *Process) Log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(text)
}

// PeakRSS returns the most bytes that the running process has held in memory. It needs Linux.
func (p *Process) PeakRSS() int64 {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		p.t.Fatal(err)
	}
	var kibibytes int64
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		p.t.Fatalf("read the peak memory of %s: %v", p.name, err)
	}
	return kibibytes << 10
}
