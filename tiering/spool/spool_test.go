package spool

import (
	"hash/crc32"
	"io"
	"os"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/segment"
)

func TestTruncateTakesBackBytesInMemoryAndOnDisk(t *testing.T) {
	for memoryBytes := 1; memoryBytes < 30; memoryBytes++ {
		s := New(func() (*os.File, error) { return os.CreateTemp(t.TempDir(), "") }, memoryBytes)
		write := func(text string) { must.Get(io.WriteString(s, text))(t) }
		write("kept")
		mark := s.End()
		write(" and taken")
		write(" back")
		s.Truncate(mark)
		write(" too")
		body := must.Get(s.Body())(t)
		got := must.Get(io.ReadAll(io.NewSectionReader(body, 0, body.Size)))(t)
		must.Equal(t, "the body", "kept too", string(got))
		must.Equal(t, "its checksum", crc32.Checksum(got, segment.Castagnoli), body.CRC32C)
		s.Close()
	}
}
