package rewrite

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
)

// countedPacks is packs that all have the same bytes.
type countedPacks struct {
	data        []byte
	gets, bytes int
}

func (p *countedPacks) ReadAt(_ context.Context, _ string, into []byte, offset int64) error {
	p.gets, p.bytes = p.gets+1, p.bytes+copy(into, p.data[offset:])
	return nil
}

func TestPacksThatDoNotFitOnDiskAreStillReadInLargePieces(t *testing.T) {
	const segments, size = 1000, 100
	keys := []string{"a.log", "b.log"}
	for name, c := range map[string]struct {
		diskBytes, maxGets, maxBytes int
		shuffled                     bool
	}{
		"whole":               {4 * segments * size, 2, 2 * segments * size, false},
		"whole, in any order": {4 * segments * size, 2, 2 * segments * size, true},
		"a tenth at a time":   {2 * segments * size / 10, 20, 2 * segments * size, false},
		"in any order":        {2 * segments * size / 10, 2 * segments, 2 * (maxCopies + 2) * segments * size, true},
	} {
		packs := &countedPacks{data: make([]byte, segments*size)}
		must.Get(rand.NewChaCha8([32]byte{}).Read(packs.data))(t)
		copied := NewPackCopy(packs, func() (*os.File, error) { return os.CreateTemp(t.TempDir(), "") })
		copied.diskBytes = int64(c.diskBytes)
		var rows []model.Segment
		for i := range int64(segments) {
			for _, key := range keys {
				rows = append(rows, model.Segment{ObjectKey: key, Position: i * size, Size: size})
				copied.Include(rows[len(rows)-1])
			}
		}
		if c.shuffled {
			rand.New(rand.NewPCG(1, 2)).Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		}
		for _, row := range rows {
			got := make([]byte, size)
			must.Succeed(t, copied.ReadAt(t.Context(), row.ObjectKey, got, row.Position))
			if !slices.Equal(got, packs.data[row.Position:][:size]) {
				t.Fatalf("%s: wrong bytes at %d of %s", name, row.Position, row.ObjectKey)
			}
		}
		copied.Close()
		if packs.gets > c.maxGets || packs.bytes > c.maxBytes {
			t.Errorf("%s: %d GETs of %d bytes", name, packs.gets, packs.bytes)
		}
	}
}
