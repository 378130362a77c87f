//go:build integration && linux

package compare

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const ticksPerSecond = 100

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// procStat returns a process's parent, its own CPU seconds, and those of the children that it has reaped.
func procStat(pid int) (parent int, own, reaped float64, err error) {
	return readStat(fmt.Sprint("/proc/", pid))
}

// readStat is procStat for the folder of a process or a thread.
func readStat(dir string) (parent int, own, reaped float64, err error) {
	text, err := os.ReadFile(filepath.Join(dir, "stat"))
	if err != nil {
		return 0, 0, 0, err
	}
	// The name, in brackets, may hold spaces. The field after it is the third of proc(5).
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	field := func(number int) float64 {
		value, _ := strconv.ParseFloat(fields[number-3], 64)
		return value
	}
	return int(field(4)), (field(14) + field(15)) / ticksPerSecond, (field(16) + field(17)) / ticksPerSecond, nil
}

func cpuSeconds(t testing.TB, pids ...int) (seconds float64) {
	t.Helper()
	for _, pid := range pids {
		_, own, _, err := procStat(pid)
		if err != nil {
			t.Fatal(err)
		}
		seconds += own
	}
	return seconds
}

// familyCPUSeconds counts a process with its children, living and dead.
func familyCPUSeconds(head int) (seconds float64) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if parent, own, reaped, err := procStat(pid); err == nil && (pid == head || parent == head) {
			seconds += own + reaped
		}
	}
	return seconds
}

// compilerSeconds returns the CPU that the JIT compilers of JVMs have used.
func compilerSeconds(pids []int) (seconds float64) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
		for _, thread := range threads {
			if name, _ := os.ReadFile(filepath.Join(thread, "comm")); strings.Contains(string(name), " Compiler") {
				_, own, _, _ := readStat(thread)
				seconds += own
			}
		}
	}
	return seconds
}

// resetPeakRSS lowers each process's peak of memory to what it holds now.
func resetPeakRSS(t testing.TB, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0); err != nil {
			t.Fatal(err)
		}
	}
}

// eachFile visits the files under a folder, and ignores those that vanish meanwhile.
func eachFile(dir string, visit func(path string, size int64)) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				visit(path, info.Size())
			}
		}
		return nil
	})
}

// evict drops the files under dir from the page cache, and leaves the rest of the machine's alone.
func evict(t testing.TB, dir string) {
	t.Helper()
	syscall.Sync()
	eachFile(dir, func(path string, _ int64) {
		file, err := os.Open(path)
		if err != nil {
			return
		}
		defer file.Close()
		if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
			t.Fatalf("evict %s: %v", path, err)
		}
	})
}
