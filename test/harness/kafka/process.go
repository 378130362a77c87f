package kafka

import (
	"testing"
	"time"

	"github.com/varvelog/varve/test/harness"
)

// awaitTimeout is longer than harness.Timeout, because a JVM on a busy machine can take minutes to start.
const awaitTimeout = 5 * time.Minute

// Process is a Java program that a test starts, kills and starts again.
type Process struct {
	*harness.Process
	t testing.TB
}

// NewProcess prepares a main class and does not start it.
func NewProcess(t testing.TB, name, classpath, mainClass string, args ...string) *Process {
	cmd := Java(t.Context(), classpath, mainClass, args...)
	return &Process{Process: harness.NewProcess(t, name, cmd.Path, cmd.Args[1:]...), t: t}
}

// Await polls until check returns nil. It fails the test, with check's last error, if the program exits first or takes
// too long.
func (p *Process) Await(what string, check func() error) {
	p.t.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		if !p.Running() {
			p.t.Fatalf("the program exited before %s: %v", what, err)
		}
		if time.Since(start) > awaitTimeout {
			p.t.Fatalf("waited %v for %s: %v", awaitTimeout, what, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
	p.t.Logf("waited %.1f s for %s", time.Since(start).Seconds(), what)
}
