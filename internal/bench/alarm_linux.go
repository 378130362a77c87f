package bench

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm sleeps to within microseconds. Go's own timers wait in epoll, which counts in milliseconds, and that error
// would be added to every latency.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() (*alarm, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &alarm{descriptor, os.NewFile(uintptr(descriptor), "timer")}, nil
}

// sleep needs a duration above zero.
func (a *alarm) sleep(d time.Duration) error {
	timer := &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	if err := unix.TimerfdSettime(a.descriptor, 0, timer, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

func (a *alarm) close() { _ = a.file.Close() }
