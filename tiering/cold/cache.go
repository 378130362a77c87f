package cold

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/bufpool"
)

// entryOverhead is charged for each entry of a cache, so that tiny ones are bounded too.
const entryOverhead = 512

// byteRange is the bytes of an object from start up to, but not including, end.
type byteRange struct{ start, end int64 }

func (b byteRange) size() int64 { return b.end - b.start }

func (b byteRange) contains(other byteRange) bool {
	return b.start <= other.start && other.end <= b.end
}

// piece is a range of an object, which may still be loading. It is one large block, or a page of small blocks of any
// partitions. Objects never change, so a piece is never stale.
type piece struct {
	key string
	byteRange
	// loaded is closed once data or err is set. The pieces of one GET share it.
	loaded chan struct{}
	data   []byte
	err    error
	// verified is set once the piece has been found to be one good block.
	verified atomic.Bool
	// awaited is set if a fetch has had to wait for the piece, until that has been counted as a miss.
	awaited atomic.Bool
	// users counts the cache, the GET, and the readers. The last of them to release the piece recycles its data.
	users atomic.Int64
	// Only a Journal uses these. began is when the piece was asked for. unread says that it has been read ahead and no
	// consumer has come for it yet, and the cache's lock protects it.
	began  time.Time
	unread bool
}

func (p *piece) release() {
	if p.users.Add(-1) == 0 {
		bufpool.Put(p.data)
		p.data = nil
	}
}

func releaseAll(pieces []*piece) {
	for _, p := range pieces {
		p.release()
	}
}

// ready reports whether the piece's GET has ended, with or without an error.
func (p *piece) ready() bool {
	select {
	case <-p.loaded:
		return true
	default:
		return false
	}
}

func (p *piece) arrived() bool { return p.ready() && p.err == nil }

func (p *piece) failed() bool { return p.ready() && p.err != nil }

func (p *piece) wait(ctx context.Context) error {
	if !p.ready() {
		select {
		case <-p.loaded:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return p.err
}

// bytes returns a part of a piece that has loaded, and that the caller has not released.
func (p *piece) bytes(part byteRange) []byte { return p.data[part.start-p.start : part.end-p.start] }

// cache keeps pieces within a byte budget. It belongs to no partition: whoever wants bytes that lie in a piece finds
// it, and shares its GET.
type cache struct {
	mu      sync.Mutex
	objects map[string]*cachedObject
	byUse   *sizedLRU[*piece, *piece]
}

type cachedObject struct {
	// pieces may overlap, but none contains another. So they are in the order of both their starts and their ends.
	pieces []*piece
	// firstReader is the partition for which the object was first read.
	firstReader int64
}

func newCache(budget int64) *cache {
	c := &cache{objects: map[string]*cachedObject{}}
	c.byUse = newSizedLRU[*piece](budget, func(p *piece) int64 { return p.size() + entryOverhead }, c.removed)
	return c
}

func (c *cache) removed(p *piece) {
	o := c.objects[p.key]
	i := o.after(p.start) - 1
	if o.pieces = slices.Delete(o.pieces, i, i+1); len(o.pieces) == 0 {
		delete(c.objects, p.key)
	}
	p.release()
}

// after returns the index of the first piece that starts after position.
func (o *cachedObject) after(position int64) int {
	return sort.Search(len(o.pieces), func(i int) bool { return o.pieces[i].start > position })
}

// peek returns the piece that contains part, or nil, and keeps it for longer. The caller must not use its data.
func (c *cache) peek(key string, part byteRange) *piece {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.find(key, part)
}

func (c *cache) find(key string, part byteRange) *piece {
	if o := c.objects[key]; o != nil {
		if i := o.after(part.start) - 1; i >= 0 && o.pieces[i].contains(part) {
			p, _ := c.byUse.Get(o.pieces[i])
			return p
		}
	}
	return nil
}

// hold returns a piece for each of the request's parts, which the caller must release. For the parts that are not
// cached, or whose GET has failed, it adds pieces. It returns those by GET, and the caller must load and release them.
func (c *cache) hold(req request) (held []*piece, gets [][]*piece) {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := c.objects[req.key]
	shared := o != nil && o.firstReader != req.partition
	held = make([]*piece, len(req.parts))
	var missing []byteRange
	for i, part := range req.parts {
		if p := c.find(req.key, part); p != nil && !p.failed() {
			p.users.Add(1)
			held[i] = p
			continue
		} else if p != nil {
			c.byUse.Remove(p)
		}
		missing = append(missing, part)
	}
	var added []*piece
	for _, ranges := range planGets(missing, req.padTo(shared)) {
		loaded, from := make(chan struct{}), len(added)
		for _, r := range ranges {
			p := &piece{key: req.key, byteRange: r, loaded: loaded}
			p.users.Store(2)
			c.add(p, req.partition)
			added = append(added, p)
		}
		gets = append(gets, added[from:])
	}
	for i, part := range req.parts {
		if held[i] == nil {
			held[i] = added[slices.IndexFunc(added, func(p *piece) bool { return p.contains(part) })]
			held[i].users.Add(1)
		}
	}
	return held, gets
}

// add puts a piece in the place of those that overlap it wholly.
func (c *cache) add(p *piece, partition int64) {
	o := c.objects[p.key]
	if o == nil {
		o = &cachedObject{firstReader: partition}
	}
	for _, old := range slices.Clone(o.pieces) {
		if p.contains(old.byteRange) || old.contains(p.byteRange) {
			c.byUse.Remove(old)
		}
	}
	o.pieces = slices.Insert(o.pieces, o.after(p.start), p)
	c.objects[p.key] = o
	c.byUse.put(p, p)
}

// drop forgets a piece that is damaged, so that the next reader asks the bucket again.
func (c *cache) drop(p *piece) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byUse.Remove(p)
}
