package producers

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// The layout of a snapshot is in docs/format/database.md.
const (
	snapshotVersion     = 1
	snapshotHeaderBytes = 9
	snapshotEntryBytes  = 155
)

var (
	be = binary.BigEndian

	errDamaged = errors.New("the partition's producer state is damaged")
)

// Snapshot encodes all the producers as of the high watermark.
func (t *Table) Snapshot() []byte { return encodeSnapshot(t.forgottenBelow, t.All()) }

// encodeSnapshot goes field by field, since binary.Append would use reflection for each.
func encodeSnapshot(forgottenBelow int64, producers []Producer) []byte {
	data := make([]byte, 0, snapshotHeaderBytes+len(producers)*snapshotEntryBytes)
	data = be.AppendUint64(append(data, snapshotVersion), uint64(forgottenBelow))
	for _, p := range producers {
		data = append(be.AppendUint16(be.AppendUint64(data, uint64(p.ID)), uint16(p.Epoch)), p.Count)
		for _, s := range p.Recent {
			data = be.AppendUint32(be.AppendUint32(data, uint32(s.FirstSequence)), uint32(s.LastSequence))
			data = be.AppendUint64(be.AppendUint64(data, uint64(s.BaseOffset)), uint64(s.MaxTimestamp))
		}
		for _, n := range [...]int64{p.LastOffset, p.SeenAt, p.TransactionStart} {
			data = be.AppendUint64(data, uint64(n))
		}
	}
	return data
}

func decodeSnapshotEntry(data []byte) Producer {
	next := func(n int) (field []byte) {
		field, data = data[:n], data[n:]
		return field
	}
	next32 := func() int32 { return int32(be.Uint32(next(4))) }
	next64 := func() int64 { return int64(be.Uint64(next(8))) }
	p := Producer{ID: next64(), Epoch: int16(be.Uint16(next(2))), Count: next(1)[0]}
	for i := range p.Recent {
		p.Recent[i] = recentBatch{next32(), next32(), next64(), next64()}
	}
	p.LastOffset, p.SeenAt, p.TransactionStart = next64(), next64(), next64()
	return p
}

// Restore returns the table of a snapshot, which is empty before a partition's first checkpoint. Unknown producers with
// ids below forgottenBelow may start at any sequence.
func Restore(snapshot []byte, forgottenBelow int64) (*Table, error) {
	if len(snapshot) == 0 {
		return newTable(forgottenBelow), nil
	}
	if snapshot[0] != snapshotVersion {
		return nil, fmt.Errorf("the partition's producer state has format version %d, and this Varve reads version %d",
			snapshot[0], snapshotVersion)
	}
	if len(snapshot)%snapshotEntryBytes != snapshotHeaderBytes {
		return nil, errDamaged
	}
	all := make([]Producer, 0, len(snapshot)/snapshotEntryBytes)
	for data := range slices.Chunk(snapshot[snapshotHeaderBytes:], snapshotEntryBytes) {
		all = append(all, decodeSnapshotEntry(data))
	}
	slices.SortFunc(all, func(a, b Producer) int { return cmp.Compare(a.LastOffset, b.LastOffset) })
	t := newTable(max(forgottenBelow, int64(be.Uint64(snapshot[1:]))))
	for _, p := range all {
		if p.Count > maxRecent {
			return nil, errDamaged
		}
		t.put(p)
	}
	return t, nil
}
