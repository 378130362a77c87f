package hot

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Folder is the subfolder of the data folder that holds the hot files. One process at a time has it locked.
type Folder struct {
	path string
	lock *flock.Flock
}

// OpenFolder locks dataDir's hot subfolder, and deletes whatever an earlier process has left there.
func OpenFolder(dataDir string) (*Folder, error) {
	path := filepath.Join(dataDir, "varve-hot")
	f := &Folder{path: path, lock: flock.New(path + ".lock")}
	unusable := func(err error) error {
		return fmt.Errorf("cannot use the data folder: give --data-dir a folder that this user may write (%w)", err)
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, unusable(err)
	}
	locked, err := f.lock.TryLock()
	if err != nil {
		return nil, unusable(err)
	}
	if !locked {
		return nil, fmt.Errorf("the data folder %q is in use by another Varve: "+
			"stop that one, or give this one its own --data-dir", dataDir)
	}
	if err := os.RemoveAll(f.path); err != nil {
		_ = f.lock.Unlock()
		return nil, unusable(err)
	}
	return f, nil
}

// Close empties and unlocks the folder.
func (f *Folder) Close() error {
	defer func() { _ = f.lock.Unlock() }()
	return os.RemoveAll(f.path)
}

func (f *Folder) create() (*os.File, error) {
	if err := os.MkdirAll(f.path, 0o700); err != nil {
		return nil, err
	}
	return os.CreateTemp(f.path, "*.hot")
}

// Scratch returns a temporary file without a name, whose space is freed when it is closed.
func (f *Folder) Scratch() (*os.File, error) {
	file, err := f.create()
	if err == nil {
		// If this fails, the file goes when the folder is next opened.
		_ = os.Remove(file.Name())
	}
	return file, err
}
