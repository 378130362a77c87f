//go:build !linux

package harness

import "syscall"

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

// LimitFileSize needs Linux.
func (p *Process) LimitFileSize(uint64) (restore func()) {
	p.t.Fatal("only Linux can limit the files of a running process")
	return nil
}
