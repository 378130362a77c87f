package hot

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate reserves the disk blocks of a large write in one step, which costs ext4 half as much as finding them page by
// page. It ignores errors, since the write that follows will meet them too.
func allocate(f *os.File, position, size int64) {
	const worthACall = 1 << 20
	if size < worthACall {
		return
	}
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Fallocate(int(fd), 0, position, size) })
	}
}
