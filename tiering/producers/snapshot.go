package producers

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// snapshotVersion heads the layout in docs/format/database.md.
const snapshotVersion = 1

type snapshotHeader struct {
	Version        uint8
	ForgottenBelow int64
}

var errBadSnapshot = errors.New("the partition's producer state is damaged")

// Snapshot encodes the producers as of the high watermark.
func (t *Table) Snapshot() []byte {
	var data []byte
	for _, part := range []any{snapshotHeader{snapshotVersion, t.forgottenBelow}, t.All()} {
		var err error
		if data, err = binary.Append(data, binary.BigEndian, part); err != nil {
			panic(err) // Both parts have a fixed size.
		}
	}
	return data
}

// Restore decodes a snapshot, which is empty before the first checkpoint.
// Producers below forgottenBelow may start at any sequence.
func Restore(snapshot []byte, forgottenBelow int64) (*Table, error) {
	if len(snapshot) == 0 {
		return newTable(forgottenBelow), nil
	}
	if snapshot[0] != snapshotVersion {
		return nil, fmt.Errorf("the partition's producer state has format version %d, and this Varve reads version %d", snapshot[0], snapshotVersion)
	}
	var header snapshotHeader
	n, err := binary.Decode(snapshot, binary.BigEndian, &header)
	body, size := snapshot[n:], binary.Size(Producer{})
	if err != nil || len(body)%size != 0 {
		return nil, errBadSnapshot
	}
	all := make([]Producer, len(body)/size)
	if _, err := binary.Decode(body, binary.BigEndian, all); err != nil {
		return nil, errBadSnapshot
	}
	t := newTable(max(forgottenBelow, header.ForgottenBelow))
	for _, p := range all {
		if p.Count > remembered {
			return nil, errBadSnapshot
		}
		t.put(p)
	}
	return t, nil
}
