// Package spool holds an object until it is whole: a small one in memory, a large one on local disk.
package spool

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// Spool is an object that is being written. Its owner must call Close.
type Spool struct {
	scratch     func() (*os.File, error)
	memoryBytes int
	file        *os.File
	pending     []byte
	size        int64
	checksum    uint32
}

// New returns a spool that asks scratch for a file once it holds memoryBytes.
func New(scratch func() (*os.File, error), memoryBytes int) *Spool {
	return &Spool{scratch: scratch, memoryBytes: memoryBytes}
}

// Write implements io.Writer.
func (s *Spool) Write(data []byte) (int, error) {
	s.size, s.checksum = s.size+int64(len(data)), crc32.Update(s.checksum, segment.Castagnoli, data)
	if s.pending = append(s.pending, data...); len(s.pending) < s.memoryBytes {
		return len(data), nil
	}
	return len(data), s.flush()
}

func (s *Spool) flush() (err error) {
	if s.file == nil {
		s.file, err = s.scratch()
	}
	if err == nil {
		_, err = s.file.WriteAt(s.pending, s.size-int64(len(s.pending)))
	}
	if err != nil {
		return fmt.Errorf("write an object to local disk: %w", err)
	}
	s.pending = s.pending[:0]
	return nil
}

// Mark is a place in a spool.
type Mark struct {
	// Size counts the bytes before it.
	Size     int64
	checksum uint32
}

// End returns the place after all that has been written.
func (s *Spool) End() Mark { return Mark{s.size, s.checksum} }

// Truncate takes back what was written after a mark.
func (s *Spool) Truncate(to Mark) {
	s.pending = s.pending[:max(int64(len(s.pending))-(s.size-to.Size), 0)]
	s.size, s.checksum = to.Size, to.checksum
}

// Body returns what was written, for an upload. Its checksum was taken before the bytes went to disk, so damage there
// fails the PUT.
func (s *Spool) Body() (bucket.Body, error) {
	if s.file == nil {
		return bucket.Body{ReaderAt: bytes.NewReader(s.pending), Size: s.size, CRC32C: s.checksum}, nil
	}
	return bucket.Body{ReaderAt: s.file, Size: s.size, CRC32C: s.checksum}, s.flush()
}

// Close frees the file, if there is one.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
