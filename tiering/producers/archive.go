package producers

import (
	"fmt"
	"maps"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

const (
	// archiveVersion heads each part of an archive; see docs/format/database.md.
	archiveVersion = 1
	// maxUnarchived is how many producers a checkpoint writes again though they may
	// not have changed. It spares most partitions an archive, and the rest many small rows.
	maxUnarchived = 32
	maxPartBytes  = 256 << 10
)

// archiveState is what a table knows of its archive in Postgres.
type archiveState struct {
	// size counts the bytes of all stored entries, outdated ones too.
	size int
	// The archive holds no producer from idsBelow on.
	idsBelow int64
	// mustRewrite says that the archive may lack some of the archived producers.
	mustRewrite bool
	// cuts counts the calls of Cut since the last of Stored.
	cuts int
}

// Cut returns what a checkpoint must store for the producers as of the high
// watermark. Unless mayArchive is set, all of them go in the snapshot.
//
// Its cost follows the producers that have changed. The archive is written whole
// only once half of it is outdated, which as many changes have paid for.
func (t *Table) Cut(mayArchive bool) model.ProducerState {
	t.archive.cuts++
	state := model.ProducerState{ForgottenBelow: t.forgottenBelow}
	inSnapshot := slices.Collect(maps.Values(t.open))
	switch {
	case !mayArchive || t.archived.len()+t.unarchived.len() <= maxUnarchived:
		state.Snapshot, state.ReplacesArchive = t.Snapshot(), true
		return state
	case t.archive.mustRewrite || t.archive.size > 2*t.archived.size:
		state.Archive, state.ReplacesArchive = t.archiveParts(&t.archived, &t.unarchived), true
	case t.unarchived.len() > maxUnarchived:
		state.Archive = t.archiveParts(&t.unarchived)
	default:
		inSnapshot = appendProducers(inSnapshot, &t.unarchived)
	}
	// A reader that passes over the archive must take its producers for forgotten.
	state.Snapshot = encodeSnapshot(max(t.forgottenBelow, t.archive.idsBelow), sortByID(inSnapshot))
	return state
}

func (t *Table) archiveParts(lists ...*list) [][]byte {
	var parts [][]byte
	part := []byte{archiveVersion}
	for _, l := range lists {
		for _, e := range l.all() {
			if len(part)+len(e) > maxPartBytes {
				parts, part = append(parts, part), []byte{archiveVersion}
			}
			part = append(part, e...)
			t.archive.idsBelow = max(t.archive.idsBelow, above(e.id()))
		}
	}
	return append(parts, part)
}

// Stored notes that Postgres has the state which Cut returned at offset end.
func (t *Table) Stored(state model.ProducerState, end int64) {
	if state.ReplacesArchive {
		t.archive.size = 0
	}
	for _, part := range state.Archive {
		t.archive.size += len(part) - 1
	}
	// Where two cuts ended at one offset, the earlier may be the one that was stored.
	t.archive.mustRewrite = t.archive.cuts > 1 || state.ReplacesArchive && len(state.Archive) == 0
	t.archive.cuts = 0
	if len(state.Archive) == 0 {
		return
	}
	var newer list
	for _, e := range t.unarchived.all() {
		if e.producer().LastOffset < end {
			t.archived.put(e)
		} else {
			newer.put(e)
		}
	}
	t.unarchived = newer
}

// RestoreArchive adds the next part of its archive to a table that Restore has
// returned, and that nothing else has changed. forgottenBelow is the one that Cut
// gave, and replaces the snapshot's.
func (t *Table) RestoreArchive(part []byte, forgottenBelow int64) error {
	if len(part) == 0 {
		return errDamaged
	}
	if part[0] != archiveVersion {
		return fmt.Errorf("the partition's producer archive has format version %d, and this Varve reads version %d",
			part[0], archiveVersion)
	}
	for data := part[1:]; len(data) > 0; data = data[1+int(data[0]):] {
		if int(data[0]) >= len(data) {
			return errDamaged
		}
		e := firstEntry(data)
		p, whole := e.decode()
		if !whole {
			return errDamaged
		}
		if _, open := t.open[p.ID]; !open && t.unarchived.get(p.ID) == nil {
			t.archived.put(e)
		}
		t.archive.idsBelow = max(t.archive.idsBelow, above(p.ID))
	}
	t.archive.size += len(part) - 1
	t.forgottenBelow = forgottenBelow
	return nil
}
