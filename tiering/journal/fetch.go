package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A file takes no further source once its sources have this many bytes, or it has this many rows or objects.
	fileBytes   = 4 << 20
	fileRows    = 2000
	fileObjects = 32

	parallelInlineFetches = 2
	parallelObjectFetches = 6
)

var errTrimmed = errors.New("the row has been trimmed")

// source is an object, or else the inline bytes of a row, together with the pieces that a takeover needs from it.
type source struct {
	sourceID
	file *journalFile
	// object is nil for a row.
	object *hot.Object
	// needed covers all those pieces, and pieces has their positions in file.pieces.
	needed span
	pieces []int
}

type sourceID struct {
	key   string
	rowID int64
}

// journalFile is a deferred hot file that holds the pieces of a few sources: either all rows, or all objects.
type journalFile struct {
	*hot.Deferred
	replayer *Replayer
	sources  []*source
	pieces   []Piece
	// bytes counts what a fetch reads.
	bytes int64
}

// fetchPlanner divides the pieces of one takeover among files, so that each source is read once.
type fetchPlanner struct {
	replayer *Replayer
	sources  map[sourceID]*source
	// neededOf has, by key, the part of each object that the takeover needs.
	neededOf map[string]span
	// These are the files that take the next row and the next object.
	forRows, forObjects *journalFile
}

// newFetchPlanner returns a planner for the pointers of rows. An object's pieces may be spread over many rows, so it
// first goes through them all, to know each object's size before it chooses the object's file.
func newFetchPlanner(r *Replayer, rows []model.JournalRow) *fetchPlanner {
	f := &fetchPlanner{replayer: r, sources: map[sourceID]*source{}, neededOf: map[string]span{}}
	for _, row := range rows {
		if isInline(row) {
			continue
		}
		for _, placed := range row.Ranges {
			pieces, _ := Pieces(row, placed) // The replay reports a damaged summary.
			for _, piece := range pieces {
				needed := cmp.Or(f.neededOf[piece.Key], piece.bytes)
				f.neededOf[piece.Key] = span{min(needed.start, piece.bytes.start), max(needed.end, piece.bytes.end)}
			}
		}
	}
	return f
}

// add returns the extents of a pointer's batches, in a file that is fetched when they are wanted.
func (f *fetchPlanner) add(row model.JournalRow, p pointer) []hot.Extent {
	piece := p.piece(row)
	id, needed := sourceID{key: piece.Key}, f.neededOf[piece.Key]
	if piece.Key == "" {
		id, needed = sourceID{rowID: row.ID}, span{0, row.InlineSize}
	}
	s := f.sources[id]
	if s == nil {
		s = &source{sourceID: id, file: f.fileFor(id), needed: needed}
		f.sources[id], s.file.sources = s, append(s.file.sources, s)
		s.file.bytes += needed.size()
		if piece.Key != "" {
			s.object = &hot.Object{Key: piece.Key, Size: needed.end}
		}
	}
	s.pieces = append(s.pieces, len(s.file.pieces))
	s.file.pieces = append(s.file.pieces, piece)
	extents := s.file.Add(p.batches)
	p.object = s.object
	hot.SetOrigin(extents, p.origin())
	return extents
}

func (f *fetchPlanner) fileFor(id sourceID) *journalFile {
	open, maxSources := &f.forObjects, fileObjects
	if id.key == "" {
		open, maxSources = &f.forRows, fileRows
	}
	if *open == nil || (*open).bytes >= fileBytes || len((*open).sources) >= maxSources {
		file := &journalFile{replayer: f.replayer}
		file.Deferred = f.replayer.hot.Defer(file.fetch)
		*open = file
	}
	return *open
}

// fetch implements hot.Fetch.
func (f *journalFile) fetch(ctx context.Context, write func([][]record.Batch) error) error {
	turns, read := f.replayer.objectTurns, f.readObjects
	if f.sources[0].key == "" {
		turns, read = f.replayer.inlineTurns, f.readRows
	}
	if err := turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turns.Release(1)
	err := read(ctx, write)
	if segment.IsDamage(err) || errors.Is(err, errTrimmed) {
		return fmt.Errorf("%w: %w", hot.ErrDamaged, err)
	}
	return err
}

func (f *journalFile) readObjects(ctx context.Context, write func([][]record.Batch) error) error {
	runs := make([][]record.Batch, len(f.pieces))
	g, ctx := errgroup.WithContext(ctx)
	for _, s := range f.sources {
		data := bufpool.Get(int(s.needed.size()))
		defer bufpool.Put(data)
		readCopy := func(ctx context.Context, from bucket.Bucket) error {
			if err := from.ReadAt(ctx, s.key, data, s.needed.start); err != nil {
				return err
			}
			return s.stamp(data, runs)
		}
		g.Go(func() error {
			if err := bucket.ReadAnyCopy(ctx, f.replayer.bucket, s.key, s.needed.size(), readCopy); err != nil {
				return fmt.Errorf("journal object %q: %w", s.key, err)
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return write(runs)
}

func (f *journalFile) readRows(ctx context.Context, write func([][]record.Batch) error) error {
	ids := make([]int64, len(f.sources))
	for i, s := range f.sources {
		ids[i] = s.rowID
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	rows, err := f.replayer.journal.ReadInline(ctx, ids)
	if err != nil {
		return err
	}
	runs := make([][]record.Batch, len(f.pieces))
	for _, s := range f.sources {
		err := errTrimmed
		if data, found := rows[s.rowID]; found {
			err = s.stamp(data, runs)
		}
		if err != nil {
			return fmt.Errorf("journal row %d: %w", s.rowID, err)
		}
	}
	return write(runs)
}

// stamp checks the source's pieces in data, which has its needed bytes, and puts their batches in their places in runs.
func (s *source) stamp(data []byte, runs [][]record.Batch) (err error) {
	for _, i := range s.pieces {
		if runs[i], err = s.file.pieces[i].Stamp(data, s.needed.start); err != nil {
			return err
		}
	}
	return nil
}
