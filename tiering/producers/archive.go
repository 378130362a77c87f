package producers

import (
	"fmt"
	"maps"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

const (
	// archiveVersion is the first byte of each part of an archive. See docs/format/database.md.
	archiveVersion = 1
	// Up to this many producers stay in the snapshot, where each checkpoint writes them again. That spares most
	// partitions an archive, and keeps the archives of the others from growing by many small rows.
	maxUnarchived = 32
	maxPartBytes  = 256 << 10
)

// archiveState is what a table knows of its archive in Postgres.
type archiveState struct {
	// size counts the bytes of all stored entries, outdated ones too.
	size int
	// Every id in the archive is below idsBelow.
	idsBelow int64
	// mustRewrite says that Postgres may lack some of the producers in the archived list.
	mustRewrite bool
	// attempts counts the calls of Checkpoint since the last call of Stored.
	attempts int
}

// Checkpoint returns what a checkpoint must store for the producers as of the high watermark. Unless mayArchive is set,
// all of them go in the snapshot. Call Stored once Postgres has the result.
//
// The cost follows the number of producers that have changed. The archive is written whole only when half of it is
// outdated, which takes as many changes as it has producers.
func (t *Table) Checkpoint(mayArchive bool) model.ProducerState {
	t.archive.attempts++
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
	// An older broker reads only the snapshot, so the snapshot must tell it to take the archived ids for forgotten.
	state.Snapshot = encodeSnapshot(max(t.forgottenBelow, t.archive.idsBelow), sortByID(inSnapshot))
	return state
}

// archiveParts encodes the lists as rows of at most maxPartBytes.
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

// Stored notes that Postgres has the state which Checkpoint returned when the high watermark was end.
func (t *Table) Stored(state model.ProducerState, end int64) {
	if state.ReplacesArchive {
		t.archive.size = 0
	}
	for _, part := range state.Archive {
		t.archive.size += len(part) - 1
	}
	// After several attempts that ended at the same offset, Postgres may hold an earlier one in place of this.
	t.archive.mustRewrite = t.archive.attempts > 1 || state.ReplacesArchive && len(state.Archive) == 0
	t.archive.attempts = 0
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

// RestoreArchive adds the next part of the archive to a table that Restore has returned, and that nothing else has
// changed. forgottenBelow is the one that Checkpoint gave. It replaces the snapshot's, which is for older brokers.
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
