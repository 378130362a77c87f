package cold

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/varvelog/varve/base/testkit/must"
)

func TestAPieceIsRecycledOnlyOnceTheCacheItsGetAndItsReadersAreDone(t *testing.T) {
	c := newCache(entryOverhead + 1)
	hold := func(key string) *piece {
		held, gets := c.hold(request{key: key, parts: []byteRange{{0, 1}}})
		if len(gets) > 0 {
			held[0].data = []byte{1}
		}
		return held[0]
	}
	recycled := func(p *piece) bool { return p.data == nil }

	read := hold("read")
	must.Equal(t, "readers share a piece", true, hold("read") == read)
	read.release()             // This is its GET.
	loading := hold("loading") // The cache holds one piece, so each evicts the last.
	loading.release()
	cached := hold("cached")
	releaseAll([]*piece{cached, cached})

	read.release()
	must.Equal(t, "recycled under a reader", false, recycled(read))
	read.release()
	must.Equal(t, "recycled after its readers", true, recycled(read))
	must.Equal(t, "recycled under its GET", false, recycled(loading))
	loading.release()
	must.Equal(t, "recycled after its GET", true, recycled(loading))
	must.Equal(t, "recycled in the cache", false, recycled(cached))
	hold("next")
	must.Equal(t, "recycled after its eviction", true, recycled(cached))
}

func TestEveryPartGetsAPieceThatContainsItWithinTheObjectAndTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const budget = 4 << 20
		var blocks []byteRange
		size := int64(0)
		sizes := rapid.SampledFrom([]int64{1, 100, smallBlockBytes - 1, smallBlockBytes, pageBytes, 1 << 20})
		for _, n := range rapid.SliceOfN(sizes, 1, 40).Draw(t, "blocks") {
			blocks, size = append(blocks, byteRange{size, size + n}), size+n
		}
		c := newCache(budget)
		for partition := range int64(8) {
			parts := rapid.SliceOf(rapid.SampledFrom(blocks)).Draw(t, "parts")
			held, gets := c.hold(request{key: "pack", parts: parts, objectSize: size, partition: partition})
			for i, part := range parts {
				if !held[i].contains(part) {
					t.Fatalf("the piece for %v is %v", part, held[i].byteRange)
				}
			}
			for _, pieces := range gets {
				for i, p := range pieces {
					if p.start < 0 || p.end > size || i > 0 && p.start < pieces[i-1].end {
						t.Fatalf("piece %d of a GET is %v, in an object of %d bytes", i, p.byteRange, size)
					}
				}
			}
			if c.byUse.used > budget {
				t.Fatalf("the cache holds %d bytes", c.byUse.used)
			}
			for _, p := range c.byUse.Keys() {
				if c.peek("pack", p.byteRange) != p {
					t.Fatalf("%v is cached and cannot be found", p.byteRange)
				}
			}
		}
	})
}
