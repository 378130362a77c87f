package harness

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// childAttributes makes the kernel kill a child when the test binary ends, even if that times out and runs no cleanup.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// LimitFileSize makes the running process's writes fail past that size of file, as on a full disk, until restore is
// called. It needs PipeLog, and Linux.
func (p *Process) LimitFileSize(bytes uint64) (restore func()) {
	prlimit := func(limit, old *unix.Rlimit) {
		if err := unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, limit, old); err != nil {
			p.t.Fatalf("limit the files of %s: %v", p.name, err)
		}
	}
	var old unix.Rlimit
	prlimit(nil, &old)
	prlimit(&unix.Rlimit{Cur: bytes, Max: old.Max}, nil)
	return func() { prlimit(&old, nil) }
}
