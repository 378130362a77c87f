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

// beginWriteBack has the kernel start to write part of a file to the disk, and does not wait until it is there. It
// ignores errors, since nothing depends on the bytes getting there.
func beginWriteBack(f *os.File, position, size int64) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SyncFileRange(int(fd), position, size, unix.SYNC_FILE_RANGE_WRITE)
		})
	}
}
