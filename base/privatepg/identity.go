//go:build unix

package privatepg

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// identity is a way to run Postgres, which refuses to run as root.
type identity struct {
	name string
	// owner is the user id that must own the data.
	owner int
	// start is cmd.Start, for a command whose SysProcAttr is not nil.
	start func(cmd *exec.Cmd) error
}

// identities lists the ways open to this process, best first.
func identities() []identity {
	if os.Geteuid() == 0 {
		return rootIdentities()
	}
	return []identity{{name: "as this user", owner: os.Geteuid(), start: (*exec.Cmd).Start}}
}

// chooseIdentity returns the first way that can enter dir and run Postgres.
func chooseIdentity(ways []identity, bin, dir string) (identity, error) {
	if len(ways) == 0 {
		return identity{}, errors.New("the private Postgres cannot run as root on this system; run without sudo")
	}
	var failures []error
	for _, way := range ways {
		var output bytes.Buffer
		cmd := exec.Command(filepath.Join(bin, "postgres"), "--version")
		cmd.Dir, cmd.Stderr, cmd.SysProcAttr = dir, &output, &syscall.SysProcAttr{}
		err := way.start(cmd)
		if err == nil {
			err = cmd.Wait()
		}
		if err == nil {
			return way, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w %s", way.name, err, bytes.TrimSpace(output.Bytes())))
	}
	return identity{}, fmt.Errorf("cannot run the Postgres in %s; install the system's own, and run as an ordinary "+
		"user: %w",
		bin, errors.Join(failures...))
}

// own hands a tree to the identity, since another one may have written it.
// The top goes last, to mark the work as done.
func (id identity) own(root string) error {
	info, err := os.Stat(root)
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) == id.owner {
		return err
	}
	err = filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		return os.Lchown(path, id.owner, -1)
	})
	if err == nil {
		err = os.Lchown(root, id.owner, -1)
	}
	if err != nil {
		return fmt.Errorf("%s belongs to another user; run as that user, or use another data folder: %w", root, err)
	}
	return nil
}
