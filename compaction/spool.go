package compaction

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const spoolMemory = 1 << 20

// spool holds an object until it is whole: a small one in memory, a large one
// on local disk.
type spool struct {
	scratch  func() (*os.File, error)
	file     *os.File
	pending  []byte
	size     int64
	checksum uint32
}

func (s *spool) write(data []byte) error {
	s.size, s.checksum = s.size+int64(len(data)), crc32.Update(s.checksum, segment.Castagnoli, data)
	if s.pending = append(s.pending, data...); len(s.pending) < spoolMemory {
		return nil
	}
	return s.flush()
}

func (s *spool) flush() (err error) {
	if s.file == nil {
		s.file, err = s.scratch()
	}
	if err == nil {
		_, err = s.file.Write(s.pending)
	}
	if err != nil {
		return fmt.Errorf("write a segment to local disk: %w", err)
	}
	s.pending = s.pending[:0]
	return nil
}

// body carries the checksum of what was written, so damage on disk fails the PUT.
func (s *spool) body() (bucket.Body, error) {
	if s.file == nil {
		return bucket.Body{ReaderAt: bytes.NewReader(s.pending), Size: s.size, CRC32C: s.checksum}, nil
	}
	return bucket.Body{ReaderAt: s.file, Size: s.size, CRC32C: s.checksum}, s.flush()
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
