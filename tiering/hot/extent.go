package hot

import (
	"errors"
	"fmt"
	"io"
	"sort"
	"sync/atomic"

	"github.com/varvelog/varve/base/record"
)

// Failures of a read.
var (
	ErrEvicted = errors.New("the batches have left the local disk")
	ErrDamaged = errors.New("a hot segment is damaged")
)

// Extent is a run of one partition's batches in a hot file.
type Extent struct {
	Base, End    int64
	Size         int64
	MaxTimestamp int64

	file     *file
	position int64
}

// evictable lets readers, which take no lock, lose a race with eviction.
type evictable struct{ reader atomic.Pointer[io.ReaderAt] }

func (e *evictable) set(r io.ReaderAt) { e.reader.Store(&r) }
func (e *evictable) evict()            { e.reader.Store(nil) }

func (e *evictable) readAt(into []byte, position int64) error {
	r := e.reader.Load()
	if r == nil {
		return ErrEvicted
	}
	_, err := (*r).ReadAt(into, position)
	switch {
	case err == nil:
		return nil
	case e.reader.Load() == nil:
		return ErrEvicted
	default:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
}

// Indivisible reports whether the extent is known to be a single batch.
func (e Extent) Indivisible() bool { return e.Size > maxExtentBytes }

// Evicted reports whether the extent's bytes are gone.
func (e Extent) Evicted() bool { return e.file.source.reader.Load() == nil }

// Read fills into with consecutive extents of one partition, whose sizes add up
// to its length, and checks their checksums and offsets.
func Read(extents []Extent, into []byte) error {
	if err := readFrom(extents, 0, into); err != nil {
		return err
	}
	if err := record.VerifyRun(into, extents[0].Base, extents[len(extents)-1].End, true); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

// readFrom fills into, starting skip bytes into the first extent. Extents that
// adjoin in their file take one system call.
func readFrom(extents []Extent, skip int64, into []byte) error {
	for len(into) > 0 {
		first := extents[0]
		start, end := first.position+skip, first.position
		for len(extents) > 0 && extents[0].file == first.file && extents[0].position == end && end-start < int64(len(into)) {
			end += extents[0].Size
			extents = extents[1:]
		}
		n := min(end-start, int64(len(into)))
		if err := first.file.source.readAt(into[:n], start); err != nil {
			return err
		}
		into, skip = into[n:], 0
	}
	return nil
}

// Joined is extents laid end to end, as the body of an upload. It checks nothing.
type Joined struct {
	extents []Extent
	// ends[i] is where extents[i] ends.
	ends []int64
}

// Add lays extents at the end.
func (j *Joined) Add(extents []Extent) {
	for _, e := range extents {
		j.extents, j.ends = append(j.extents, e), append(j.ends, j.Size()+e.Size)
	}
}

// Size returns the bytes of all the extents.
func (j *Joined) Size() int64 {
	if len(j.ends) == 0 {
		return 0
	}
	return j.ends[len(j.ends)-1]
}

// ReadAt implements io.ReaderAt.
func (j *Joined) ReadAt(into []byte, position int64) (int, error) {
	if position >= j.Size() {
		return 0, io.EOF
	}
	n := int(min(int64(len(into)), j.Size()-position))
	i := sort.Search(len(j.ends), func(i int) bool { return j.ends[i] > position })
	if err := readFrom(j.extents[i:], position-(j.ends[i]-j.extents[i].Size), into[:n]); err != nil {
		return 0, err
	}
	if n < len(into) {
		return n, io.EOF
	}
	return n, nil
}
