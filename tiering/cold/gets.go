package cold

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// pageBytes take hardly longer to get than one byte does. Small blocks are cached in aligned pages of this size.
	pageBytes       = 256 << 10
	smallBlockBytes = pageBytes / 4
	// A request for this many partitions of a pack is a sign that their neighbours will be wanted too.
	manyPartitions = 8
	// A GET that brings fewer wanted bytes than worthwhileBytes goes on across a gap, as long as at least one byte in
	// maxOverread is wanted.
	worthwhileBytes = 3 << 20
	maxOverread     = 4

	maxGets = 64
	// Read-ahead leaves some GETs for readers that are waiting, and has a bound on its bytes in flight.
	maxAheadGets      = 48
	maxAheadGetsBytes = 64 << 20
)

// request asks for parts of one object.
type request struct {
	key   string
	parts []byteRange
	// objectSize is 0 if nothing beyond the parts may be read.
	objectSize int64
	// partition is one of the partitions that the parts are for, and partitions is how many there are.
	partition  int64
	partitions int
	// ahead says that nobody needs the parts yet.
	ahead bool
}

func blockRequest(row model.PlacedSegment, parts ...byteRange) request {
	return request{key: row.ObjectKey, parts: parts, objectSize: row.ObjectSize, partition: row.Partition}
}

func rangeOf(b segment.Block) byteRange { return byteRange{b.Position, b.Position + b.Size} }

// padTo returns the size of the object if whole pages are to be read, and otherwise 0. The reader of one partition
// gets only its own bytes. Pages are read once the object is shared, so that a pack of tiny segments takes few GETs
// even if each partition has its own consumer.
func (req request) padTo(shared bool) int64 {
	if shared || req.partitions >= manyPartitions {
		return req.objectSize
	}
	return 0
}

// planGets returns the pieces that cover parts, in order and grouped by GET. If padTo is not 0, it is the size of the
// object, and the pieces of small parts grow to whole pages where they can.
func planGets(parts []byteRange, padTo int64) (gets [][]byteRange) {
	pieces := planPieces(parts, padTo)
	first, wanted := 0, int64(0)
	for i, p := range pieces {
		if i > first {
			gap, span := p.start-pieces[i-1].end, p.end-pieces[first].start
			pays := wanted < worthwhileBytes && span <= maxOverread*(wanted+p.size())
			if gap < 0 || gap > pageBytes && !pays {
				gets, first, wanted = append(gets, pieces[first:i]), i, 0
			}
		}
		wanted += p.size()
	}
	if len(pieces) > 0 {
		gets = append(gets, pieces[first:])
	}
	return gets
}

func planPieces(parts []byteRange, padTo int64) (pieces []byteRange) {
	slices.SortFunc(parts, func(a, b byteRange) int { return cmp.Compare(a.start, b.start) })
	var isPage []bool
	for _, part := range parts {
		small, last := part.size() < smallBlockBytes, len(pieces)-1
		switch {
		case last >= 0 && pieces[last].contains(part):
		case last >= 0 && small && isPage[last] && part.start/pageBytes == pieces[last].start/pageBytes:
			pieces[last].end = part.end
		default:
			pieces, isPage = append(pieces, part), append(isPage, small)
		}
	}
	for i := range pieces {
		if p := &pieces[i]; padTo > 0 && isPage[i] {
			start := p.start - p.start%pageBytes
			end := min(start+pageBytes, padTo)
			if i > 0 {
				start = max(start, pieces[i-1].end)
			}
			if i+1 < len(pieces) {
				end = min(end, pieces[i+1].start)
			}
			p.start, p.end = min(p.start, start), max(p.end, end)
		}
	}
	return pieces
}

// load returns a piece for each of the request's parts, which the caller must release. It starts the GETs for those
// that are not cached, and these go on even if nobody waits for them.
func (r *Reader) load(req request) []*piece {
	held, gets := r.cache.hold(req)
	for _, pieces := range gets {
		finish := func(err error) {
			for _, p := range pieces {
				p.err = err
			}
			close(pieces[0].loaded)
			releaseAll(pieces)
		}
		if !r.loads.Go(func(ctx context.Context) { finish(r.get(ctx, pieces, req.ahead)) }) {
			finish(context.Canceled)
		}
	}
	return held
}

// get fills pieces with one GET, and throws away the bytes between them.
func (r *Reader) get(ctx context.Context, pieces []*piece, ahead bool) error {
	start := pieces[0].start
	if ahead {
		weight := min(max(pieces[len(pieces)-1].end-start, maxAheadGetsBytes/maxAheadGets), maxAheadGetsBytes)
		if err := r.aheadGets.Acquire(ctx, weight); err != nil {
			return err
		}
		defer r.aheadGets.Release(weight)
	}
	if err := r.gets.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.gets.Release(1)
	unwanted := bufpool.Get(smallBlockBytes)
	defer bufpool.Put(unwanted)
	var into [][]byte
	at := start
	for _, p := range pieces {
		for ; at < p.start; at += smallBlockBytes {
			into = append(into, unwanted[:min(p.start-at, smallBlockBytes)])
		}
		p.data = bufpool.Get(int(p.size()))
		into, at = append(into, p.data), p.end
	}
	return r.unanswered.during(func() error { return r.bucket.ReadPieces(ctx, pieces[0].key, into, start) })
}

// await loads a request of one part, and waits for it. The caller must release the piece unless there is an error.
func (r *Reader) await(ctx context.Context, req request) (*piece, error) {
	p := r.load(req)[0]
	err := p.wait(ctx)
	if errors.Is(err, bucket.ErrShort) {
		// The object has lost its end, and the part may lie before that.
		p.release()
		req.objectSize = 0
		p = r.load(req)[0]
		err = p.wait(ctx)
	}
	if err != nil {
		p.release()
		return nil, err
	}
	return p, nil
}
