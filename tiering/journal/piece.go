package journal

import (
	"fmt"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
)

// Piece is where the bytes of some committed batches are, with all that is needed to check them.
type Piece struct {
	// Key names the object that has the bytes. If it is empty, they are inline in the row.
	Key string
	// The batches hold the offsets from Base up to End.
	Base, End int64

	bytes span
	// stamped says that the row is of the first format. Its batches have their offsets, and it has no checksum.
	stamped  bool
	epoch    int32
	checksum uint32
}

// span is some of the bytes of an object or a row.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// Pieces returns the pieces of one range of a row.
func Pieces(row model.JournalRow, placed model.PlacedRange) ([]Piece, error) {
	if row.Format == model.FirstJournalFormat {
		return []Piece{firstFormatPiece(row, placed)}, nil
	}
	pointers, err := decodeSummary(placed.Range, len(row.Objects))
	pieces := make([]Piece, len(pointers))
	for i, p := range pointers {
		pieces[i] = p.piece(row)
	}
	return pieces, err
}

func (p pointer) piece(row model.JournalRow) Piece {
	if p.source == inlineSource {
		return p.pieceIn("")
	}
	return p.pieceIn(row.Objects[p.source-1])
}

func (p pointer) pieceIn(key string) Piece {
	first, last := p.batches[0], p.batches[len(p.batches)-1]
	piece := Piece{
		Key: key, Base: first.BaseOffset(), End: last.EndOffset(),
		bytes: span{p.position, p.position}, epoch: first.LeaderEpoch(), checksum: p.checksum,
	}
	for _, batch := range p.batches {
		piece.bytes.end += batch.Size()
	}
	return piece
}

// origin returns the origin of the pointer's extents.
func (p pointer) origin() hot.Origin {
	epoch := p.batches[0].LeaderEpoch()
	return hot.Origin{Object: p.object, Position: int32(p.position), Checksum: p.checksum, Epoch: epoch}
}

func firstFormatPiece(row model.JournalRow, placed model.PlacedRange) Piece {
	bytes := span{placed.Position, placed.Position + int64(placed.Size)}
	piece := Piece{Base: placed.Base, End: placed.End, bytes: bytes, stamped: true}
	if len(row.Objects) > 0 {
		piece.Key = row.Objects[0]
	}
	return piece
}

// Size returns the bytes of the piece's batches.
func (p Piece) Size() int64 { return p.bytes.size() }

// Stamp finds the piece's batches in data, which is its object or row from position start on. It writes their offsets
// and leader epoch into them, and makes sure that they are intact, and are the ones that were committed there.
func (p Piece) Stamp(data []byte, start int64) ([]record.Batch, error) {
	from, to := p.bytes.start-start, p.bytes.end-start
	if from < 0 || to <= from || to > int64(len(data)) {
		return nil, fmt.Errorf("%w: offsets %d to %d lie outside the bytes", record.ErrCorrupt, p.Base, p.End)
	}
	data = data[from:to]
	var batches []record.Batch
	offset := p.Base
	for batch := range record.Batches(data) {
		if !p.stamped {
			batch.Assign(offset, p.epoch)
		}
		batches, offset = append(batches, batch), batch.EndOffset()
	}
	if err := record.VerifyRun(data, p.Base, p.End, true); err != nil {
		return nil, err
	}
	if !p.stamped && record.ChecksumOfCRCs(batches) != p.checksum {
		return nil, fmt.Errorf("%w: other batches were committed at offsets %d to %d", record.ErrCorrupt, p.Base, p.End)
	}
	return batches, nil
}
