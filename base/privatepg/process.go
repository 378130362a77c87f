//go:build unix

package privatepg

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// waitScript holds a program back until its watchdog runs.
	waitScript = `read go && exec "$@" </dev/null`
	// watchdogScript ends a process group if its input closes with nothing written, which the kernel
	// sees to when Varve dies. Unlike a parent-death signal, this works on macOS too.
	watchdogScript = `read dismissed || kill -s QUIT -- "-$1"`
)

// process is a program that cannot outlive this one.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

// spawn starts a program and its watchdog. Each gets a process group of its own, so that Ctrl-C
// reaches Varve alone, which still needs Postgres while it shuts down.
func spawn(f *folder, as identity, program string, args ...string) (*process, error) {
	cmd := exec.Command("/bin/sh", append([]string{"-c", waitScript, "sh", program}, args...)...)
	cmd.Dir = f.dir
	cmd.Env = environment()
	cmd.Stdout, cmd.Stderr = f.log, f.log
	cmd.ExtraFiles = []*os.File{f.serverLock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	start, err := cmd.StdinPipe()
	if err == nil {
		err = as.start(cmd)
	}
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", program, err)
	}

	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "sh", strconv.Itoa(cmd.Process.Pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	leash, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("watch %s: %w", program, err), start.Close(), cmd.Wait())
	}
	// A write to either shell fails only if that shell is gone, which Wait reports.
	_, _ = io.WriteString(start, "\n")

	p := &process{cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
		_, _ = io.WriteString(leash, "\n")
		_ = watchdog.Wait()
	}()
	return p, nil
}

// end sends a signal and waits, killing the process if that takes too long.
func (p *process) end(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // Fails only if it has ended already.
	select {
	case <-p.done:
	case <-time.After(stopTimeout):
		_ = p.cmd.Process.Kill()
		<-p.done
	}
}

// environment leaves out what the user has set for other Postgres servers, and fixes the locale,
// without which Postgres refuses to start on macOS.
func environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	return append(env, "LC_ALL=C")
}
