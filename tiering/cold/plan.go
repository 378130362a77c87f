package cold

import (
	"cmp"
	"context"
	"math/bits"
	"slices"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A stripe is an aligned range of an object whose wanted blocks are loaded together. That of a pack is larger,
	// because other brokers' partitions may take up most of it.
	ownStripeBytes  = 4 << 20
	packStripeBytes = 8 << 20
	// maxAheadBytes bounds the read-ahead of one partition.
	maxAheadBytes = 32 << 20
	// minPieceCharge is the least that a piece takes of a window, which thus bounds the number of GETs too.
	minPieceCharge = pageBytes / 2
)

// plan is the read-ahead of one fetch. It keeps nothing between fetches, because each fetch says where its consumer is
// in all its partitions, and the cache says what has been loaded beyond that.
type plan struct {
	reader  *Reader
	cursors []cursor
	// charged are the pieces that lie ahead of the consumer, and ahead is their size.
	charged map[*piece]bool
	ahead   int64
	// window is what ahead may grow to, and perPartition is one cursor's part of it.
	window, perPartition int64
	// indexed are the cursors' rows that have several blocks, by object. It is nil until an index is missing.
	indexed map[string][]model.Segment
}

// cursor is the first offset of a span that is neither cached nor being loaded.
type cursor struct {
	Want
	offset int64
	// rows begin with the one that holds offset, and blocks with the block. blocks is empty until the index is known.
	rows   []model.PlacedSegment
	blocks []segment.Block
	// index is the piece that will bring that index, if it is being loaded.
	index *piece
	// ended says that the span or the known rows end here, or that the index cannot be read. parked says that the
	// cursor waits for the next plan.
	ended, parked bool
	// failing says that the last read of the span has failed. Such a cursor is ended from the start.
	failing bool
	// ahead is the size of the blocks before offset, and first are those of them that one fetch can take.
	ahead int64
	first []plannedBlock
}

type plannedBlock struct {
	piece *piece
	size  int64
}

func (c *cursor) unplanned() bool { return len(c.first) == 0 && c.ended && !c.failing }

// position returns where the cursor is in its object, as nearly as is known.
func (c *cursor) position() int64 {
	if len(c.blocks) > 0 {
		return c.blocks[0].Position
	}
	return c.rows[0].Position
}

// newPlan finds out how far each want has been loaded. failing has the positions of those to leave out.
func (r *Reader) newPlan(ctx context.Context, wants []Want, rows [][]model.PlacedSegment, failing []int) *plan {
	p := &plan{reader: r, cursors: make([]cursor, len(wants)), charged: map[*piece]bool{}}
	for i, w := range wants {
		p.cursors[i] = cursor{Want: w, offset: w.Base, rows: rows[i]}
	}
	for _, i := range failing {
		p.cursors[i].failing, p.cursors[i].ended = true, true
	}
	for i := range p.cursors {
		p.skipLoaded(ctx, &p.cursors[i])
	}
	return p
}

// findBlock makes c.blocks begin with the cursor's next block that is not empty, and reports whether it could. It does
// not wait for the bucket.
func (p *plan) findBlock(ctx context.Context, c *cursor) bool {
	for !c.ended {
		switch {
		case c.offset >= c.End || len(c.rows) == 0 || c.rows[0].Base > c.offset:
			c.ended = true
		case c.rows[0].End <= c.offset:
			c.rows, c.blocks = c.rows[1:], nil
		case len(c.blocks) == 0:
			if !p.findIndex(ctx, c) {
				return false
			}
		case c.blocks[0].Size == 0:
			c.offset, c.blocks = c.blocks[0].End, c.blocks[1:]
		default:
			return true
		}
	}
	return false
}

func (p *plan) findIndex(ctx context.Context, c *cursor) (known bool) {
	row := c.rows[0].Segment
	if c.blocks, known = p.reader.indexes.blocksFrom(row, c.offset); known {
		return true
	}
	if c.index = p.reader.cache.peek(segment.IndexKey(row.ObjectKey), indexRange(row)); c.index == nil {
		return false
	}
	if !c.index.ready() {
		return false
	}
	err := c.index.err
	if err == nil {
		c.blocks, err = p.reader.blocksFrom(ctx, row, c.offset)
	}
	c.index, c.ended = nil, err != nil
	return err == nil
}

// skipLoaded moves a cursor past the blocks that are cached or being loaded, which keeps them in the cache.
func (p *plan) skipLoaded(ctx context.Context, c *cursor) {
	for c.ahead < maxAheadBytes && p.findBlock(ctx, c) {
		loaded := p.reader.cache.peek(c.rows[0].ObjectKey, rangeOf(c.blocks[0]))
		if loaded == nil {
			return
		}
		p.charge(c, c.step(), loaded)
	}
}

// step moves the cursor past its block, and returns that.
func (c *cursor) step() segment.Block {
	b := c.blocks[0]
	c.offset, c.blocks = b.End, c.blocks[1:]
	return b
}

// charge counts a block that the cursor has passed, and the piece that holds it.
func (p *plan) charge(c *cursor, b segment.Block, loaded *piece) {
	// Most of the first block may lie below the span, so it does not count towards what a fetch can take.
	if len(c.first) == 0 || c.ahead-c.first[0].size < c.MaxBytes {
		c.first = append(c.first, plannedBlock{loaded, b.Size})
	}
	c.ahead += b.Size
	if !p.charged[loaded] {
		p.charged[loaded] = true
		p.ahead += max(loaded.size(), minPieceCharge)
	}
}

// readAhead fills the consumer's window. That is twice the size of its fetch at first, and grows up to its share as
// long as the consumer goes on where the last read-ahead began.
//
// The oldest segments come first. They are what all partitions need first, so the partitions of a pack reach it
// together. One stripe goes out of turn, to the first partition that has nothing, so that none waits for ever.
func (p *plan) readAhead(ctx context.Context, fetchSize, share int64) {
	p.window = max(min(share, max(2*fetchSize, 4*p.ahead)), 1)
	p.perPartition = min(max(p.window/int64(len(p.cursors)), ownStripeBytes), maxAheadBytes)
	if 4*p.ahead > 3*p.window {
		return
	}
	hasNothing := func(c cursor) bool { return !c.ended && len(c.first) == 0 }
	if i := slices.IndexFunc(p.cursors, hasNothing); i >= 0 {
		p.loadStripe(ctx, &p.cursors[i], false)
	}
	for p.ahead < p.window {
		c := p.oldest()
		if c == nil {
			return
		}
		p.loadStripe(ctx, c, true)
	}
}

// oldest returns the cursor to read ahead for next, or nil. Large segments of the same age take turns.
func (p *plan) oldest() (oldest *cursor) {
	turn := func(c *cursor) int64 { return (c.position() - c.rows[0].Position) / ownStripeBytes }
	for i := range p.cursors {
		c := &p.cursors[i]
		if c.ended || c.parked || c.ahead >= p.perPartition {
			continue
		}
		if oldest == nil ||
			cmp.Or(cmp.Compare(c.rows[0].WrittenAt, oldest.rows[0].WrittenAt), cmp.Compare(turn(c), turn(oldest))) < 0 {
			oldest = c
		}
	}
	return oldest
}

// stripeAt returns the stripe that a cursor is in. A small window has small stripes.
func (p *plan) stripeAt(c *cursor) byteRange {
	size := int64(packStripeBytes)
	if c.rows[0].Size == c.rows[0].ObjectSize {
		size = ownStripeBytes
	}
	size = min(size, 1<<(bits.Len64(uint64(max(p.window/2, pageBytes)))-1))
	start := c.position() - c.position()%size
	return byteRange{start, start + size}
}

// loadStripe loads the blocks that begin in the leader's stripe, for all the cursors that are in it. If an index is
// missing, it loads that and leaves the stripe to the next plan, which can then take it in one GET.
func (p *plan) loadStripe(ctx context.Context, leader *cursor, ahead bool) {
	req, stripe := blockRequest(leader.rows[0]), p.stripeAt(leader)
	inStripe := func(c *cursor) bool {
		return !c.ended && c.rows[0].ObjectKey == req.key && stripe.start <= c.position() && c.position() < stripe.end
	}
	var cursors []*cursor
	for i := range p.cursors {
		if c := &p.cursors[i]; inStripe(c) && c.ahead < maxAheadBytes {
			p.loadIndexes(c)
			cursors = append(cursors, c)
		}
	}
	if slices.ContainsFunc(cursors, func(c *cursor) bool { return !p.findBlock(ctx, c) && !c.ended }) {
		p.park(ctx, cursors, stripe)
		return
	}
	var owners []*cursor
	var blocks []segment.Block
	for _, c := range cursors {
		for p.findBlock(ctx, c) && inStripe(c) {
			b := c.step()
			owners, blocks, req.parts = append(owners, c), append(blocks, b), append(req.parts, rangeOf(b))
		}
	}
	req.partitions, req.ahead = len(cursors), ahead
	pieces := p.reader.load(req)
	for i, loaded := range pieces {
		p.charge(owners[i], blocks[i], loaded)
	}
	releaseAll(pieces)
	for _, c := range cursors {
		p.skipLoaded(ctx, c)
	}
}

// park sets cursors aside, and keeps room in the window for their stripe.
func (p *plan) park(ctx context.Context, cursors []*cursor, stripe byteRange) {
	var size int64
	for _, c := range cursors {
		size += c.rows[0].Size
		p.findBlock(ctx, c)
		c.parked = true
	}
	p.ahead += min(size, stripe.size())
}

// loadIndexes starts to load the indexes that a cursor will soon need, each with the other cursors' in the same object.
func (p *plan) loadIndexes(c *cursor) {
	reach := min(p.perPartition, p.window) + c.position() - c.rows[0].Position
	for _, row := range c.rows {
		if row.Size > segment.BlockBytes {
			p.loadIndexesOf(row.ObjectKey)
		}
		if reach -= row.Size; reach < 0 || row.End >= c.End {
			return
		}
	}
}

func (p *plan) loadIndexesOf(key string) {
	if p.indexed == nil {
		p.indexed = map[string][]model.Segment{}
		for i := range p.cursors {
			for _, row := range p.cursors[i].rows {
				if row.Size > segment.BlockBytes {
					p.indexed[row.ObjectKey] = append(p.indexed[row.ObjectKey], row.Segment)
				}
			}
		}
	}
	if rows := p.indexed[key]; rows != nil {
		delete(p.indexed, key)
		p.reader.loadIndexes(rows)
	}
}
