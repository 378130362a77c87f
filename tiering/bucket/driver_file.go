package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// uploadsFolder holds objects while they are written. No key starts with a dot.
	uploadsFolder = ".uploads"

	// abandonedAfter is how long an upload lies untouched before it counts as a crash's leftover.
	abandonedAfter = time.Hour

	copyBufferBytes = 256 << 10
)

// fileDriver keeps each object in a file under root, which the first put creates.
type fileDriver struct {
	root  string
	swept sync.Once

	// folders is held exclusively to remove an empty folder, and shared to fill one.
	folders sync.RWMutex
}

func (d *fileDriver) path(key string) string { return filepath.Join(d.root, filepath.FromSlash(key)) }

func (d *fileDriver) put(_ context.Context, key string, body Body) error {
	uploads := d.path(uploadsFolder)
	if err := os.MkdirAll(uploads, 0o700); err != nil {
		return fileError(err)
	}
	d.swept.Do(func() { sweepUploads(uploads) })
	upload, err := os.CreateTemp(uploads, "")
	if err != nil {
		return fileError(err)
	}
	err = errors.Join(writeVerified(upload, body), upload.Close())
	if err == nil {
		err = d.publish(upload.Name(), key)
	}
	if err != nil {
		_ = os.Remove(upload.Name())
	}
	return fileError(err)
}

func writeVerified(file *os.File, body Body) error {
	sum := crc32.New(castagnoli)
	buffer := make([]byte, min(body.Size+1, copyBufferBytes))
	written, err := io.CopyBuffer(io.MultiWriter(sum, file), body.reader(), buffer)
	if err != nil {
		return err
	}
	if written != body.Size || sum.Sum32() != body.CRC32C {
		return errChecksum
	}
	return file.Sync()
}

// publish gives a finished upload its name, and syncs every folder on the way to it, since another put may have made
// one of them and not yet synced it.
func (d *fileDriver) publish(upload, key string) error {
	d.folders.RLock()
	defer d.folders.RUnlock()
	if err := os.MkdirAll(d.path(path.Dir(key)), 0o700); err != nil {
		return err
	}
	if err := os.Rename(upload, d.path(key)); err != nil {
		return err
	}
	for key != "." {
		key = path.Dir(key)
		folder, err := os.Open(d.path(key))
		if err != nil {
			return err
		}
		if err := errors.Join(folder.Sync(), folder.Close()); err != nil {
			return err
		}
	}
	return nil
}

// sweepUploads deletes the uploads that crashes have left. What it misses only wastes space until the next start.
func sweepUploads(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}

func (d *fileDriver) get(_ context.Context, key string, part span) (download, error) {
	file, err := os.Open(d.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return download{}, ErrNotFound
	} else if err != nil {
		return download{}, fileError(err)
	}
	info, err := file.Stat()
	if err == nil && info.IsDir() {
		err = ErrNotFound
	}
	if err == nil {
		_, err = file.Seek(part.offset, io.SeekStart)
	}
	if err != nil {
		_ = file.Close()
		return download{}, err
	}
	return download{ReadCloser: file, offset: part.offset, objectSize: info.Size()}, nil
}

// list uses the last key of a page as the token for the next.
func (d *fileDriver) list(_ context.Context, request listRequest) (listPage, error) {
	objects, err := d.appendFolder(nil, "", request.prefix, cmp.Or(request.token, request.startAfter))
	page := listPage{objects: objects}
	if len(objects) == pageKeys {
		page.nextToken = objects[pageKeys-1].Key
	}
	return page, fileError(err)
}

// appendFolder walks folder, which is empty or ends with a slash, until page is full.
func (d *fileDriver) appendFolder(page []Object, folder, prefix, startAfter string) ([]Object, error) {
	entries, err := os.ReadDir(d.path(folder))
	if err != nil {
		return page, unlessMissing(err)
	}
	// A folder sorts as its keys do, slash included: "a-b" comes before "a/b".
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(keyPart(a), keyPart(b)) })
	for _, entry := range entries {
		key := folder + keyPart(entry)
		wanted := strings.HasPrefix(key, prefix) && key > startAfter
		switch {
		case len(page) == pageKeys:
			return page, nil
		case strings.HasPrefix(key, "."):
		case entry.IsDir() && (wanted || strings.HasPrefix(prefix, key) || strings.HasPrefix(startAfter, key)):
			page, err = d.appendFolder(page, key, prefix, startAfter)
		case wanted:
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				page = append(page, Object{Key: key, Size: info.Size(), Modified: info.ModTime()})
			}
		}
		if unlessMissing(err) != nil {
			return nil, err
		}
	}
	return page, nil
}

func keyPart(entry fs.DirEntry) string {
	if entry.IsDir() {
		return entry.Name() + "/"
	}
	return entry.Name()
}

func (d *fileDriver) delete(_ context.Context, keys []string) ([]string, error) {
	folders := map[string]bool{}
	for _, key := range keys {
		if err := unlessMissing(os.Remove(d.path(key))); err != nil {
			return keys, fileError(err)
		}
		folders[path.Dir(key)] = true
	}
	for folder := range folders {
		d.removeEmptyFolders(folder)
	}
	return nil, nil
}

// removeEmptyFolders removes a folder and then its parents, until it meets one that is not empty.
func (d *fileDriver) removeEmptyFolders(folder string) {
	d.folders.Lock()
	defer d.folders.Unlock()
	for folder != "." && os.Remove(d.path(folder)+string(filepath.Separator)) == nil {
		folder = path.Dir(folder)
	}
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func fileError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return err
}
