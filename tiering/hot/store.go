// Package hot keeps the newest batches on local disk. It is only a cache: nothing is fsynced, and nothing is recovered
// from it, because the journal has every batch until a checkpoint has uploaded it.
//
// All partitions share a few append-only files, so a flush takes one write and a partition needs no file handle. A
// partition's hot segment is its list of extents in those files. An extent is pinned from Store.Write until
// Store.Unpin. A file without pinned extents is evicted when the store needs the space, oldest first.
//
// The batches that a new leader finds in the journal, and those that another broker has uploaded, are in deferred files
// (deferred.go). Load fetches their bytes, and adds them to the shared files too.
package hot

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/tasks"
)

const (
	maxFileBytes = 64 << 20
	// A fetch reads whole extents, so their size bounds what it reads in vain. Only a single batch can be larger.
	maxExtentBytes = 256 << 10
	// Each extent takes memory, so files are also evicted when together they have more than this many.
	maxExtents = 500_000
)

// Usage is what the pinned extents add up to.
type Usage struct {
	Bytes   int64
	Extents int
	// InMemory is the part of Bytes that the disk refused.
	InMemory int64
}

// Store is the hot files of one session.
type Store struct {
	folder *Folder
	budget int64
	disk   *outage.Reporter
	// tasks are the fetches of deferred files, and the one write-back that writingBack allows.
	tasks       *tasks.Group
	writingBack atomic.Bool

	mu sync.Mutex
	// files are oldest first. current is the one that takes writes, or nil.
	files   []*file
	current *file
	bytes   int64
	extents int
	pinned  Usage
}

// file is one hot file, the bytes of one write that the disk refused, or a deferred file. The store's lock protects its
// counts.
type file struct {
	// disk is nil if the bytes are in memory, or the file is deferred. deferred is nil unless Store.Defer made it.
	disk     *os.File
	inMemory bool
	deferred *Deferred
	// reader is nil once the file has been evicted.
	reader      atomic.Pointer[io.ReaderAt]
	size        int64
	extents     int
	pins        int
	pinnedBytes int64
}

// NewStore returns a store that keeps its files within budget bytes. It cannot evict pinned extents, so the caller must
// keep those well below the budget.
func NewStore(folder *Folder, budget int64, disk *outage.Reporter) *Store {
	return &Store{folder: folder, budget: budget, disk: disk, tasks: tasks.NewGroup()}
}

// Write stores runs of consecutive batches, and returns each run's extents, which are pinned. It cannot fail: what the
// disk refuses is kept in memory.
func (s *Store) Write(runs [][]record.Batch) [][]Extent {
	extents, count, size := planExtents(runs)
	f, position, err := s.writeToDisk(runs, size, count)
	if err != nil {
		f, position = s.keepInMemory(runs, size, count), 0
	}
	place(extents, f, position)
	return extents
}

// writeToDisk adds the runs to the current file, pinned as that many extents, and returns where they begin.
func (s *Store) writeToDisk(runs [][]record.Batch, size int64, count int) (*file, int64, error) {
	f, position, err := s.reserve(size, count)
	if err == nil {
		allocate(f.disk, position, size)
		if err = writeRuns(io.NewOffsetWriter(f.disk, position), runs); err != nil {
			s.abandon(f, size, count)
		}
	}
	if err != nil {
		s.disk.Failed(err)
		return nil, 0, err
	}
	s.writeBack(f.disk, position, position+size)
	s.disk.Worked()
	return f, position, nil
}

// writeBack sends the disk each step of a file that a write from start to end has completed. Left alone, the kernel
// writes a GiB or more at once, and stalls all who share the disk for a second. A step is left to the kernel if the
// disk is still busy with the last.
func (s *Store) writeBack(disk *os.File, start, end int64) {
	const stepBytes = 4 << 20
	start, end = start/stepBytes*stepBytes, end/stepBytes*stepBytes
	if start < end && s.writingBack.CompareAndSwap(false, true) {
		s.tasks.Go(func(context.Context) {
			defer s.writingBack.Store(false)
			beginWriteBack(disk, start, end-start)
		})
	}
}

// place puts planned extents in a file, from position on.
func place(extents [][]Extent, f *file, position int64) {
	for _, run := range extents {
		for i := range run {
			run[i].file = f
			run[i].position += position
		}
	}
}

// planExtents divides the runs into extents, whose positions count from the start of the write.
func planExtents(runs [][]record.Batch) (extents [][]Extent, count int, size int64) {
	extents = make([][]Extent, len(runs))
	for i, run := range runs {
		var list []Extent
		for _, batch := range run {
			if n := len(list); n == 0 || list[n-1].Size+batch.Size() > maxExtentBytes {
				first := Extent{Base: batch.BaseOffset(), MaxTimestamp: batch.MaxTimestamp(), position: size}
				list = append(list, first)
			}
			last := &list[len(list)-1]
			last.End, last.MaxTimestamp = batch.EndOffset(), max(last.MaxTimestamp, batch.MaxTimestamp())
			last.Size += batch.Size()
			size += batch.Size()
		}
		extents[i] = list
		count += len(list)
	}
	return extents, count, size
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 128<<10) }}

func writeRuns(to io.Writer, runs [][]record.Batch) error {
	w := writers.Get().(*bufio.Writer)
	defer writers.Put(w)
	w.Reset(to)
	for _, run := range runs {
		for _, batch := range run {
			_, _ = w.Write(batch) // Flush repeats the first error.
		}
	}
	return w.Flush()
}

// reserve pins space at the end of the current file, so that the write itself needs no lock.
func (s *Store) reserve(size int64, extents int) (*file, int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Files are evicted whole, so each takes only a sixteenth of the limits.
	if f := s.current; f != nil && (f.size >= min(maxFileBytes, s.budget/16) || f.extents >= maxExtents/16) {
		s.current = nil
	}
	s.evict(func(*file) bool { return s.bytes+size > s.budget || s.extents+extents > maxExtents })
	if s.current == nil {
		disk, err := s.folder.create()
		if err != nil {
			s.evict(func(*file) bool { return true })
			return nil, 0, err
		}
		s.current = &file{disk: disk}
		s.current.reader.Store(new(io.ReaderAt(disk)))
		s.files = append(s.files, s.current)
	}
	position := s.current.size
	s.grow(s.current, size, extents)
	return s.current, position, nil
}

func (s *Store) grow(f *file, size int64, extents int) {
	f.size, f.extents = f.size+size, f.extents+extents
	s.bytes, s.extents = s.bytes+size, s.extents+extents
	s.pin(f, size, extents)
}

func (s *Store) pin(f *file, size int64, extents int) {
	f.pins, f.pinnedBytes = f.pins+extents, f.pinnedBytes+size
	s.pinned.Bytes += size
	s.pinned.Extents += extents
	if f.inMemory {
		s.pinned.InMemory += size
	}
}

// abandon undoes a reservation whose write has failed. The disk may be full, so it also evicts all that it can.
func (s *Store) abandon(f *file, size int64, extents int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pin(f, -size, -extents)
	s.current = nil
	s.evict(func(*file) bool { return true })
}

func (s *Store) keepInMemory(runs [][]record.Batch, size int64, extents int) *file {
	data := slices.Concat(slices.Concat(runs...)...)
	f := &file{inMemory: true}
	f.reader.Store(new(io.ReaderAt(bytes.NewReader(data))))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = append(s.files, f)
	s.grow(f, size, extents)
	return f
}

// Unpin allows extents to be evicted. Call it once for each. Those that are not on the disk go as soon as they can.
func (s *Store) Unpin(extents []Extent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	offDisk := false
	for _, e := range extents {
		f, _ := e.file.holder()
		if s.pin(f, -e.Size, -1); f.pins == 0 && f.deferred != nil {
			f.remove()
		}
		offDisk = offDisk || f.inMemory && f.pins == 0
	}
	if offDisk {
		s.evict(func(f *file) bool { return f.inMemory })
	}
}

// evict goes through the files without pinned extents, oldest first, and removes the chosen ones.
func (s *Store) evict(chosen func(*file) bool) {
	s.files = slices.DeleteFunc(s.files, func(f *file) bool {
		if f.pins > 0 || f == s.current || !chosen(f) {
			return false
		}
		s.bytes, s.extents = s.bytes-f.size, s.extents-f.extents
		f.remove()
		return true
	})
}

func (f *file) remove() {
	f.reader.Store(nil)
	if f.disk != nil {
		removeFile(f.disk)
	}
}

func removeFile(disk *os.File) {
	// A file that stays behind goes when the folder is next opened.
	_ = os.Remove(disk.Name())
	_ = disk.Close()
}

// Pinned returns what has been written and not yet unpinned.
func (s *Store) Pinned() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pinned
}

// Close removes every file. No write may be in flight.
func (s *Store) Close() {
	s.tasks.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.files {
		f.remove()
	}
	s.files, s.current = nil, nil
}
