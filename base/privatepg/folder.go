//go:build unix

package privatepg

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// predecessorTimeout is how long the Postgres of a killed owner may take to end.
const predecessorTimeout = 30 * time.Second

// socketSafe matches a folder whose socket fits macOS's 104 bytes, and that needs no quoting
// in a setting or a URL.
var socketSafe = regexp.MustCompile(`^[\w./-]{1,85}$`)

// folder is exclusive use of a Config.Dir.
type folder struct {
	dir, socketDir string
	ownerLock      *os.File
	serverLock     *os.File // Postgres inherits it, so it is held until its last process ends.
	log            *os.File
}

func openFolder(ctx context.Context, dir string) (*folder, error) {
	if dir == "" {
		return nil, errors.New("the private Postgres needs a folder")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	if err := f.open(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open the private Postgres in %s: %w", dir, err), f.close())
	}
	return f, nil
}

func (f *folder) open(ctx context.Context) (err error) {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(f.dir, 0o700); err != nil {
		return err
	}
	if f.ownerLock, err = lock(ctx, filepath.Join(f.dir, "owner.lock"), 0); err != nil {
		return err
	}
	if f.serverLock, err = lock(ctx, filepath.Join(f.dir, "server.lock"), predecessorTimeout); err != nil {
		return err
	}
	// The lock proves that no Postgres of ours is left. Postgres itself would go by the process id
	// in this file, and take a zombie or a reused id for a live server.
	if err := os.Remove(f.pidFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := f.makeSocketDir(); err != nil {
		return err
	}
	f.log, err = os.OpenFile(filepath.Join(f.dir, "postgres.log"), os.O_CREATE|os.O_WRONLY|os.O_TRUNC|os.O_APPEND,
		0o600)
	return err
}

// makeSocketDir makes the folder whose mode is the server's only access control.
func (f *folder) makeSocketDir() error {
	dir := filepath.Join(f.dir, "run")
	if !socketSafe.MatchString(dir) {
		digest := sha256.Sum256([]byte(f.dir))
		dir = fmt.Sprintf("/tmp/varve-pg-%d-%x", os.Geteuid(), digest[:8])
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	// Mkdir fails if someone else has put anything there since.
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	f.socketDir = dir
	return nil
}

func lock(ctx context.Context, path string, timeout time.Duration) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case err == nil:
			return file, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case time.Now().After(deadline):
			err = errors.New("it is in use by another process; stop that one, or use another data folder")
		default:
			continue
		}
		return nil, errors.Join(err, file.Close())
	}
}

func (f *folder) close() error {
	var errs []error
	if f.socketDir != "" {
		errs = append(errs, os.RemoveAll(f.socketDir))
	}
	if f.ownerLock != nil {
		// Closing is not enough while another goroutine's fork holds a copy.
		errs = append(errs, syscall.Flock(int(f.ownerLock.Fd()), syscall.LOCK_UN))
	}
	for _, file := range []*os.File{f.log, f.serverLock, f.ownerLock} {
		if file != nil {
			errs = append(errs, file.Close())
		}
	}
	return errors.Join(errs...)
}

func (f *folder) data() string    { return filepath.Join(f.dir, "data") }
func (f *folder) pidFile() string { return filepath.Join(f.data(), "postmaster.pid") }

// majorVersion returns the version that wrote the data, or 0 if there is none yet.
func (f *folder) majorVersion() (int, error) {
	if _, err := os.Stat(f.data()); errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	text, readErr := os.ReadFile(filepath.Join(f.data(), "PG_VERSION"))
	digits, _, _ := strings.Cut(strings.TrimSpace(string(text)), ".")
	major, err := strconv.Atoi(digits)
	if readErr != nil || err != nil || major <= 0 {
		return 0, fmt.Errorf("%s has no readable PG_VERSION, so it is not Postgres data; move it away, or use "+
			"another data folder", f.data())
	}
	return major, nil
}

// logTail returns the end of Postgres's log, on one line.
func (f *folder) logTail() string {
	const lines = 3
	text, err := os.ReadFile(f.log.Name())
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "; ") + " (see " + f.log.Name() + ")"
}
