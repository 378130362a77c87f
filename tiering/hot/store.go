// Package hot keeps the newest batches on local disk, with no fsync.
//
// All partitions share a few append-only files, so a flush is one write and the
// number of partitions costs no file handles. A partition's hot segment is its
// list of extents in those files. An extent is pinned from its write until a
// checkpoint has uploaded it; after that it stays as a cache.
package hot

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/record"
)

const (
	maxFileBytes = 64 << 20
	// A fetch reads whole extents, so this bounds what it reads in vain.
	maxExtentBytes = 256 << 10
	// Extents live in memory, and each file holds a sixteenth of these at most.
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

	mu sync.Mutex
	// files are oldest first. current is nil or among them.
	files   []*file
	current *file
	bytes   int64
	extents int
	pinned  Usage
}

// file's counts are guarded by the store's lock.
type file struct {
	// disk is nil if the bytes are in memory.
	disk    *os.File
	source  evictable
	size    int64
	extents int
	pins    int
}

// NewStore returns a store that keeps its files within budget bytes, so long as
// the caller keeps the pinned bytes well below that.
func NewStore(folder *Folder, budget int64, disk *outage.Reporter) *Store {
	return &Store{folder: folder, budget: budget, disk: disk}
}

// Write stores runs of consecutive batches, one run a partition, and returns
// each run's pinned extents. What the disk refuses is kept in memory.
func (s *Store) Write(runs [][]record.Batch) [][]Extent {
	extents, count, size := planExtents(runs)
	f, position, err := s.reserve(size, count)
	if err == nil {
		allocate(f.disk, position, size)
		if err = writeRuns(io.NewOffsetWriter(f.disk, position), runs); err != nil {
			s.abandon(f, size, count)
		}
	}
	if err == nil {
		s.disk.Worked()
	} else {
		s.disk.Failed(err)
		f, position = s.keepInMemory(runs, size, count), 0
	}
	for _, run := range extents {
		for i := range run {
			run[i].file = f
			run[i].position += position
		}
	}
	return extents
}

func planExtents(runs [][]record.Batch) (extents [][]Extent, count int, size int64) {
	extents = make([][]Extent, len(runs))
	for i, run := range runs {
		var list []Extent
		for _, batch := range run {
			if n := len(list); n == 0 || list[n-1].Size+int64(len(batch)) > maxExtentBytes {
				list = append(list, Extent{Base: batch.BaseOffset(), MaxTimestamp: batch.MaxTimestamp(), position: size})
			}
			last := &list[len(list)-1]
			last.End, last.MaxTimestamp = batch.EndOffset(), max(last.MaxTimestamp, batch.MaxTimestamp())
			last.Size += int64(len(batch))
			size += int64(len(batch))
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

// reserve pins room for a write, which then needs no lock.
func (s *Store) reserve(size int64, extents int) (*file, int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.current; f != nil && (f.size >= min(maxFileBytes, s.budget/16) || f.extents >= maxExtents/16) {
		s.current = nil
	}
	s.evictWhile(func(*file) bool { return s.bytes+size > s.budget || s.extents+extents > maxExtents })
	if s.current == nil {
		disk, err := s.folder.create()
		if err != nil {
			s.evictWhile(func(*file) bool { return true })
			return nil, 0, err
		}
		s.current = &file{disk: disk}
		s.current.source.set(disk)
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
	f.pins += extents
	s.pinned.Bytes += size
	s.pinned.Extents += extents
	if f.disk == nil {
		s.pinned.InMemory += size
	}
}

// abandon undoes a reservation whose write failed, and frees what disk it can.
func (s *Store) abandon(f *file, size int64, extents int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pin(f, -size, -extents)
	s.current = nil
	s.evictWhile(func(*file) bool { return true })
}

func (s *Store) keepInMemory(runs [][]record.Batch, size int64, extents int) *file {
	data := make([]byte, 0, size)
	for _, batch := range slices.Concat(runs...) {
		data = append(data, batch...)
	}
	f := &file{}
	f.source.set(bytes.NewReader(data))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = append(s.files, f)
	s.grow(f, size, extents)
	return f
}

// Unpin lets extents be evicted. Call it once for each.
func (s *Store) Unpin(extents []Extent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	inMemory := s.pinned.InMemory
	for _, e := range extents {
		s.pin(e.file, -e.Size, -1)
	}
	if s.pinned.InMemory != inMemory {
		s.evictWhile(func(f *file) bool { return f.disk == nil })
	}
}

// evictWhile drops the unpinned files that pass wanted, oldest first.
func (s *Store) evictWhile(wanted func(*file) bool) {
	s.files = slices.DeleteFunc(s.files, func(f *file) bool {
		if f.pins > 0 || f == s.current || !wanted(f) {
			return false
		}
		s.bytes, s.extents = s.bytes-f.size, s.extents-f.extents
		f.remove()
		return true
	})
}

func (f *file) remove() {
	f.source.evict()
	if f.disk != nil {
		// A file that stays behind goes when the folder is next opened.
		_ = os.Remove(f.disk.Name())
		_ = f.disk.Close()
	}
}

// Pinned returns what has been written and not yet unpinned.
func (s *Store) Pinned() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pinned
}

// Close removes every file. No write may be in flight.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.files {
		f.remove()
	}
	s.files, s.current = nil, nil
}
