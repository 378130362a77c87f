package hot

import (
	"errors"
	"fmt"
	"io"
	"sort"

	"github.com/varvelog/varve/base/record"
)

// A read fails with one of these.
var (
	ErrEvicted = errors.New("the batches have left the local disk")
	ErrDamaged = errors.New("a hot segment is damaged")
)

// Extent is some consecutive batches of one partition in a hot file. It holds the offsets from Base up to End.
type Extent struct {
	Base, End    int64
	Size         int64
	MaxTimestamp int64
	// The partition fills these in. They count its bytes in earlier extents, and name the journal row of this one.
	BytesBefore, JournalID int64
	// Gap counts the offsets between the extent before it and Base, which only an import leaves. The partition sets it.
	Gap int64
	// The journal fills this in.
	Origin Origin

	file     *file
	position int64
}

// readAt reads from the file without a lock, so it may lose a race with eviction.
func (f *file) readAt(into []byte, position int64) error {
	f, start := f.holder()
	reader := f.reader.Load()
	if reader == nil {
		return ErrEvicted
	}
	_, err := (*reader).ReadAt(into, start+position)
	switch {
	case err == nil:
		return nil
	case f.reader.Load() == nil:
		return ErrEvicted
	default:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
}

// Start returns where the extent before it ends. A reader at any offset from there on is given this extent.
func (e Extent) Start() int64 { return e.Base - e.Gap }

// Indivisible reports whether the extent is known to be a single batch.
func (e Extent) Indivisible() bool { return e.Size > maxExtentBytes }

// Evicted reports whether the extent's bytes are gone.
func (e Extent) Evicted() bool {
	f, _ := e.file.holder()
	return f.reader.Load() == nil
}

// Read fills into with consecutive extents of one partition, and checks their CRCs and offsets. The length of into must
// be the sum of their sizes.
func Read(extents []Extent, into []byte) error {
	if err := readFrom(extents, 0, into); err != nil {
		return err
	}
	for _, e := range extents {
		if err := record.VerifyRun(into[:e.Size], e.Base, e.End, true); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		into = into[e.Size:]
	}
	return nil
}

// readFrom fills into, starting skip bytes into the first extent. Neighbors in one file take one system call.
func readFrom(extents []Extent, skip int64, into []byte) error {
	for len(into) > 0 {
		first := extents[0]
		start, end := first.position+skip, first.position
		wanted := start + int64(len(into))
		for end < wanted && len(extents) > 0 && extents[0].file == first.file && extents[0].position == end {
			end += extents[0].Size
			extents = extents[1:]
		}
		n := min(end, wanted) - start
		if err := first.file.readAt(into[:n], start); err != nil {
			return err
		}
		into, skip = into[n:], 0
	}
	return nil
}

// Joined reads extents as if they were laid end to end, for an upload. It does not check them.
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
