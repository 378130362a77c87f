package harness

import "syscall"

// childAttributes ends a child with the test binary, even if that times out and runs no cleanup.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
