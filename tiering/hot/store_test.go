package hot_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/hot"
)

// With this budget, a write of fileSized bytes fills a file.
const (
	budget    = 1 << 20
	fileSized = budget / 16
)

type fixture struct {
	*hot.Store
	t    *testing.T
	path string
	disk *outage.Reporter
}

func newStore(t *testing.T) *fixture {
	dataDir := t.TempDir()
	folder := must.Get(hot.OpenFolder(dataDir))(t)
	t.Cleanup(func() { _ = folder.Close() })
	disk := outage.NewReporter(slog.New(slog.DiscardHandler), "local disk")
	f := &fixture{hot.NewStore(folder, budget, disk), t, filepath.Join(dataDir, "varve-hot"), disk}
	t.Cleanup(f.Close)
	return f
}

// run returns consecutive batches from offset base on, each with one record of the size given.
func run(base int64, sizes ...int) []record.Batch {
	var batches []record.Batch
	for i, size := range sizes {
		offset := base + int64(i)
		value := bytes.Repeat([]byte{byte(offset)}, size)
		batch := recordtest.Build(recordtest.Spec{}, recordtest.Item{Value: value, Timestamp: 1000 - offset})
		batch.Assign(offset, 0)
		batches = append(batches, batch)
	}
	return batches
}

func (f *fixture) write(batches []record.Batch) []hot.Extent {
	return f.Write([][]record.Batch{batches})[0]
}

func (f *fixture) files() []string { return must.Get(filepath.Glob(filepath.Join(f.path, "*")))(f.t) }

func (f *fixture) diskBytes() (total int64) {
	for _, file := range f.files() {
		total += must.Get(os.Stat(file))(f.t).Size()
	}
	return total
}

func read(extents []hot.Extent) ([]byte, error) {
	var size int64
	for _, e := range extents {
		size += e.Size
	}
	data := make([]byte, size)
	return data, hot.Read(extents, data)
}

func (f *fixture) expect(extents []hot.Extent, batches ...record.Batch) {
	f.t.Helper()
	if got := must.Get(read(extents))(f.t); !bytes.Equal(got, slices.Concat(batches...)) {
		f.t.Fatalf("the extents from offset %d on do not hold what was written", extents[0].Base)
	}
}

func TestPartitionsShareAFileAndReadOnlyTheirOwnBatches(t *testing.T) {
	f := newStore(t)
	a, b := run(0, 10, 20, 30), run(100, 40, 50)
	first := f.Write([][]record.Batch{a[:2], b[:1]})
	second := f.Write([][]record.Batch{b[1:], a[2:]})
	f.expect(slices.Concat(first[0], second[1]), a...)
	f.expect(slices.Concat(first[1], second[0]), b...)
	must.Equal(t, "files", 1, len(f.files()))
	must.Equal(t, "pinned", hot.Usage{Bytes: f.diskBytes(), Extents: 4}, f.Pinned())
}

func TestOnlyASingleBatchMakesALargeExtent(t *testing.T) {
	type summary struct {
		Base, End, MaxTimestamp int64
		Indivisible             bool
	}
	f, batches := newStore(t), run(0, 100<<10, 100<<10, 100<<10, 300<<10, 10)
	extents := f.write(batches)
	var got []summary
	for _, e := range extents {
		got = append(got, summary{e.Base, e.End, e.MaxTimestamp, e.Indivisible()})
	}
	want := []summary{{0, 2, 1000, false}, {2, 3, 998, false}, {3, 4, 997, true}, {4, 5, 996, false}}
	must.Equal(t, "extents", want, got)
	f.expect(extents, batches...)
}

func TestTheOldestUnpinnedFilesAreEvicted(t *testing.T) {
	f, batches := newStore(t), run(0, slices.Repeat([]int{fileSized}, 40)...)
	pinned := f.write(batches[:1])
	var cached []hot.Extent
	for _, batch := range batches[1:] {
		extents := f.write([]record.Batch{batch})
		f.Unpin(extents)
		cached = append(cached, extents...)
		if used := f.diskBytes(); used > budget {
			t.Fatalf("the files take %d bytes of a budget of %d", used, budget)
		}
	}
	f.expect(pinned, batches[0])
	must.Equal(t, "pinned", hot.Usage{Bytes: pinned[0].Size, Extents: 1}, f.Pinned())

	// Fifteen files fit in the budget, and the pinned one is among them.
	kept := slices.IndexFunc(cached, func(e hot.Extent) bool { return !e.Evicted() })
	must.Equal(t, "extents that are still cached", 14, len(cached)-kept)
	f.expect(cached[kept:], batches[1+kept:]...)
	if _, err := read(cached[kept-1:]); !errors.Is(err, hot.ErrEvicted) {
		t.Errorf("a read of an evicted extent gave %v", err)
	}
}

func TestADamagedFileIsNeverRead(t *testing.T) {
	for name, damage := range map[string]func(data []byte) []byte{
		"a flipped bit": func(data []byte) []byte { data[len(data)-2] ^= 1; return data },
		// The CRC does not cover a batch's base offset.
		"a wrong offset": func(data []byte) []byte { data[7] ^= 1; return data },
		"a short file":   func(data []byte) []byte { return data[:len(data)-1] },
	} {
		t.Run(name, func(t *testing.T) {
			f := newStore(t)
			extents := f.write(run(0, 10, 10))
			file := f.files()[0]
			must.Succeed(t, os.WriteFile(file, damage(must.Get(os.ReadFile(file))(t)), 0o600))
			if _, err := read(extents); !errors.Is(err, hot.ErrDamaged) {
				t.Errorf("the read gave %v", err)
			}
		})
	}
}

func TestWhatTheDiskRefusesStaysInMemoryUntilItIsUnpinned(t *testing.T) {
	f, batches := newStore(t), run(0, 10, 20)
	// A file in the place of the folder fails every write, even for root.
	must.Succeed(t, os.WriteFile(f.path, nil, 0o600))
	refused := f.write(batches[:1])
	size := refused[0].Size
	must.Equal(t, "pinned", hot.Usage{Bytes: size, Extents: 1, InMemory: size}, f.Pinned())
	must.Equal(t, "the disk is failing", true, f.disk.Failing())

	must.Succeed(t, os.Remove(f.path))
	written := f.write(batches[1:])
	must.Equal(t, "the disk is failing", false, f.disk.Failing())
	must.Equal(t, "bytes on disk", written[0].Size, f.diskBytes())
	both := slices.Concat(refused, written)
	f.expect(both, batches...)

	f.Unpin(both)
	must.Equal(t, "pinned", hot.Usage{}, f.Pinned())
	must.Equal(t, "evicted", []bool{true, false}, []bool{refused[0].Evicted(), written[0].Evicted()})
}

func TestJoinedReadsExtentsOfSeveralFilesAsOne(t *testing.T) {
	f := newStore(t)
	a, b := run(0, 10, fileSized, 30), run(100, 40, 50)
	first := f.Write([][]record.Batch{a[:1], b[:1]})
	var joined hot.Joined
	joined.Add(slices.Concat(first[0], f.write(a[1:2]), f.write(a[2:])))
	joined.Add(slices.Concat(first[1], f.write(b[1:])))
	must.Equal(t, "files", 2, len(f.files()))
	want := slices.Concat(slices.Concat(a, b)...)
	must.Succeed(t, iotest.TestReader(io.NewSectionReader(&joined, 0, joined.Size()), want))
	if n, err := joined.ReadAt(make([]byte, 10), joined.Size()-4); n != 4 || !errors.Is(err, io.EOF) {
		t.Errorf("a read across the end gave %d, %v", n, err)
	}
}

func TestCloseRemovesEveryFile(t *testing.T) {
	f := newStore(t)
	extents := f.write(run(0, 10))
	f.Close()
	if _, err := read(extents); !errors.Is(err, hot.ErrEvicted) || len(f.files()) > 0 {
		t.Errorf("a read gave %v, and %v are left", err, f.files())
	}
}

func TestAFolderHasOneOwnerAndStartsEmpty(t *testing.T) {
	dataDir := t.TempDir()
	stale, neighbor := filepath.Join(dataDir, "varve-hot", "old.hot"), filepath.Join(dataDir, "neighbor")
	must.Succeed(t, os.Mkdir(filepath.Dir(stale), 0o700))
	must.Succeed(t, errors.Join(os.WriteFile(stale, nil, 0o600), os.WriteFile(neighbor, nil, 0o600)))
	owner := must.Get(hot.OpenFolder(dataDir))(t)
	if _, err := os.Stat(stale); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the file of an earlier process gave %v", err)
	}

	must.Succeed(t, must.Get(owner.Scratch())(t).Close())
	must.Equal(t, "files after Scratch", 0, len(must.Get(os.ReadDir(filepath.Dir(stale)))(t)))
	must.Succeed(t, os.WriteFile(stale, nil, 0o600))
	if _, err := hot.OpenFolder(dataDir); err == nil || !strings.Contains(err.Error(), "in use by another Varve") {
		t.Fatalf("a second owner got %v", err)
	}
	must.Get(os.Stat(stale))(t)

	must.Succeed(t, owner.Close())
	must.Succeed(t, must.Get(hot.OpenFolder(dataDir))(t).Close())
	must.Get(os.Stat(neighbor))(t)
	if _, err := hot.OpenFolder(neighbor); err == nil || !strings.Contains(err.Error(), "--data-dir") {
		t.Errorf("a data folder that is a file gave %v", err)
	}
}
