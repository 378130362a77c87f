//go:build !linux

package bench

import "time"

// alarm uses Go's own timers, which kqueue serves to the microsecond.
type alarm struct{}

func newAlarm() (*alarm, error) { return &alarm{}, nil }

func (*alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*alarm) close() {}
