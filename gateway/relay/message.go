package relay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

// This file has the frames of a stream. docs/format/peer.md specifies them.

const (
	version = 1

	// A message may end with a batch as large as any request, and each of its batches may name a long transactional id.
	maxMessageBytes = api.ProduceFrameBytes + 40<<20
	maxObjectBytes  = api.ProduceFrameBytes + 16<<20
	// An answer has a verdict for each batch, whose text is cut to maxReasonBytes.
	maxReasonBytes = 500
	maxAnswerBytes = journal.MaxOutgoing * (maxReasonBytes + 32)
	checksumBytes  = 4
)

var errDamaged = errors.New("a frame from another broker is damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is a validated batch as its leader gets it.
type Batch struct {
	journal.Relayed
	Topic model.TopicID
	Index int32
	// Unanswered says that the batch had acks=0, so it is to be stored even if its client has left.
	Unanswered  bool
	Transaction Transaction
}

// Transaction is what a leader needs to check a transactional batch. For any other batch it is zero.
type Transaction struct {
	ID string
	// Version is that of the Produce request, which says how a partition joins a transaction.
	Version int16
	// Serial, unless it is 0, names the transaction that was open when the batch arrived. It belongs in no other.
	Serial int64
}

// HasRecords is the Serial of a batch whose transaction already had records in the partition when the batch arrived.
const HasRecords = -1

// Verdict is a leader's decision about a batch.
type Verdict struct {
	// Placement counts if there is no Refusal. Its Flush stays with the leader.
	journal.Placement
	Refusal  *Refusal
	LogStart int64
}

// Refusal is why a leader has not stored a batch, as the client is to be told.
type Refusal struct {
	Code   int16
	Reason string
	// ByLog says that the answer to the client names the start of the log.
	ByLog bool
	// Moving says that the partition has, or is about to have, another leader.
	Moving bool
}

func (r *Refusal) Error() string { return r.Reason }
func (r *Refusal) Unwrap() error { return kerr.ErrorForCode(r.Code) }

// IsRetriable reports whether the client will send the batch again. Those behind it must then not be stored.
func (r *Refusal) IsRetriable() bool { return kerr.IsRetriable(r.Unwrap()) }

// These are the flags of a batch in a message.
const (
	isPointer = 1 << iota
	isLarge
	isUnanswered
	hasProducer
	isTransactional
	hasNewTopic
	hasNewTransaction
	hasNewObject
	batchFlagsEnd
)

// These are the flags of a refusal.
const (
	refusedByLog = 1 << iota
	refusedWhileMoving
)

// answerKind says what a leader's frame is.
type answerKind int64

const (
	greeting answerKind = iota
	sequenced
	committed
	// A leader that is shutting down ends with a farewell. It has not read the messages that it has not answered.
	farewell
)

// answer is a frame from the leader.
type answer struct {
	kind answerKind
	// number counts the stream's messages from 1. A greeting has the version in its place.
	number int64
	// clock is the time since the leader accepted the stream.
	clock time.Duration
	// verdicts are set in a sequenced answer. Each timestamp has that of its batch subtracted.
	verdicts []Verdict
	// charge is what the commits cost of the inline budget, beyond the bytes of the batches.
	charge int64
}

// encoder builds a frame.
type encoder []byte

func newEncoder(capacity int) encoder { return make(encoder, 4, capacity) }

func (e *encoder) numbers(numbers ...int64) {
	for _, n := range numbers {
		*e = binary.AppendVarint(*e, n)
	}
}

func (e *encoder) text(s string) {
	e.numbers(int64(len(s)))
	*e = append(*e, s...)
}

// frame adds the length and the checksum. TCP's own is too weak here: a damaged pointer would be committed for good.
func (e *encoder) frame() []byte {
	frame := binary.BigEndian.AppendUint32(*e, crc32.Checksum((*e)[4:], castagnoli))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func flagIf(holds bool, flag int64) int64 {
	if holds {
		return flag
	}
	return 0
}

// encodeMessage returns the frame for some batches. origin is when the leader's clock read zero, or a little later.
func encodeMessage(batches []Batch, origin time.Time) []byte {
	size := 256
	for _, b := range batches {
		if size += 48; b.Portion == nil {
			size += len(b.Batch)
		}
	}
	e := newEncoder(size)
	var last Batch
	var portion *journal.Portion
	var receivedAt, expires, timestamp int64
	for _, b := range batches {
		o := b.Batch.Outline()
		flags := flagIf(b.Class == journal.Large, isLarge) | flagIf(b.Unanswered, isUnanswered) |
			flagIf(b.Topic != last.Topic, hasNewTopic) | flagIf(b.Transaction != last.Transaction, hasNewTransaction)
		if b.Portion != nil {
			flags |= isPointer | flagIf(b.Portion != portion, hasNewObject) |
				flagIf(o.Producer != record.Anonymous(), hasProducer) | flagIf(o.Transactional, isTransactional)
		}
		received, expiry := b.ReceivedAt.Sub(origin).Milliseconds(), b.Expires.Sub(origin).Milliseconds()
		e.numbers(flags, int64(b.Index), received-receivedAt, expiry-expires)
		last, receivedAt, expires = b, received, expiry
		if flags&hasNewTopic != 0 {
			e = append(e, b.Topic[:]...)
		}
		if flags&hasNewTransaction != 0 {
			e.text(b.Transaction.ID)
			e.numbers(int64(b.Transaction.Version), b.Transaction.Serial)
		}
		if b.Portion == nil {
			e.numbers(int64(len(b.Batch)))
			e = append(e, b.Batch...)
			continue
		}
		if flags&hasNewObject != 0 {
			portion = b.Portion
			e.text(portion.Object.Key)
			e.numbers(portion.Object.Size, portion.Start, portion.End)
		}
		e.numbers(b.Position, int64(o.Size), int64(o.Offsets), o.MaxTimestamp-timestamp, int64(b.Batch.CRC()))
		if timestamp = o.MaxTimestamp; flags&hasProducer != 0 {
			e.numbers(o.ID, int64(o.Epoch), int64(o.Sequence))
		}
	}
	return e.frame()
}

func (a answer) encode() []byte {
	e := newEncoder(64 + 12*len(a.verdicts))
	e.numbers(int64(a.kind), a.number, int64(a.clock), a.charge)
	for _, v := range a.verdicts {
		r := v.Refusal
		if r == nil {
			e.numbers(0, v.LogStart, v.BaseOffset, v.MaxTimestamp)
			continue
		}
		e.numbers(int64(r.Code), v.LogStart, flagIf(r.ByLog, refusedByLog)|flagIf(r.Moving, refusedWhileMoving))
		e.text(r.Reason[:min(len(r.Reason), maxReasonBytes)])
	}
	return e.frame()
}

// readSize reads the length of the next frame.
func readSize(from io.Reader, maxBytes int) (int, error) {
	var length [4]byte
	if _, err := io.ReadFull(from, length[:]); err != nil {
		return 0, err
	}
	size := int64(binary.BigEndian.Uint32(length[:]))
	if size < checksumBytes || size > int64(maxBytes) {
		return 0, fmt.Errorf("%w: it has %d bytes", errDamaged, size)
	}
	return int(size), nil
}

// decoder reads a frame, from after its length. After a value that is missing or out of range, damaged stays set.
type decoder struct {
	kbin.Reader
	damaged bool
}

func newDecoder(frame []byte) *decoder {
	end := len(frame) - checksumBytes
	intact := crc32.Checksum(frame[:end], castagnoli) == binary.BigEndian.Uint32(frame[end:])
	return &decoder{Reader: kbin.Reader{Src: frame[:end]}, damaged: !intact}
}

func (d *decoder) any() int64 { return d.Varlong() }

func (d *decoder) within(lowest, highest int64) int64 {
	value := d.Varlong()
	if value < lowest || value > highest {
		d.damaged = true
		return lowest
	}
	return value
}

func (d *decoder) bytes() []byte { return d.Span(int(d.within(0, math.MaxInt32))) }

func (d *decoder) hasMore() bool { return len(d.Src) > 0 && d.err() == nil }

func (d *decoder) err() error {
	if d.damaged || !d.Ok() {
		return errDamaged
	}
	return nil
}

// decodeMessage returns the batches of a frame. Those that are inline point into it.
func decodeMessage(frame []byte, origin time.Time) ([]Batch, error) {
	d := newDecoder(frame)
	var batches []Batch
	var b Batch
	var portion *journal.Portion
	var receivedAt, expires, timestamp int64
	for d.hasMore() {
		flags := d.within(0, batchFlagsEnd-1)
		b.Index, b.Unanswered = int32(d.within(0, math.MaxInt32)), flags&isUnanswered != 0
		receivedAt, expires = receivedAt+d.any(), expires+d.any()
		b.Relayed = journal.Relayed{
			ReceivedAt: origin.Add(time.Duration(receivedAt) * time.Millisecond),
			Expires:    origin.Add(time.Duration(expires) * time.Millisecond),
		}
		if flags&isLarge != 0 {
			b.Class = journal.Large
		}
		if flags&hasNewTopic != 0 {
			b.Topic = d.Uuid()
		}
		if flags&hasNewTransaction != 0 {
			b.Transaction = Transaction{string(d.bytes()), int16(d.within(0, math.MaxInt16)), d.any()}
		}
		if flags&hasNewObject != 0 {
			portion = d.portion()
		}
		switch {
		case flags&isPointer == 0:
			b.Batch = d.inlineBatch()
		case portion == nil:
			d.damaged = true
		default:
			b.Portion, b.Position = portion, d.within(portion.Start, portion.End)
			b.Batch = d.header(flags, portion.End-b.Position, &timestamp)
		}
		batches = append(batches, b)
		d.damaged = d.damaged || len(batches) > journal.MaxOutgoing
	}
	return batches, d.err()
}

func (d *decoder) portion() *journal.Portion {
	object := &hot.Object{Key: string(d.bytes()), Size: d.within(0, maxObjectBytes)}
	d.damaged = d.damaged || object.Key == ""
	start := d.within(0, object.Size)
	return &journal.Portion{Object: object, Start: start, End: d.within(start, object.Size)}
}

func (d *decoder) inlineBatch() record.Batch {
	batch, rest, err := record.Next(d.bytes())
	d.damaged = d.damaged || err != nil || len(rest) > 0 || batch.IsControl()
	return batch
}

// header reads the header of a batch of up to maxBytes, and moves timestamp on to the batch's.
func (d *decoder) header(flags, maxBytes int64, timestamp *int64) record.Batch {
	o := record.Outline{Producer: record.Anonymous(), Size: int32(d.within(record.HeaderSize, maxBytes))}
	o.Offsets = int32(d.within(1, math.MaxInt32))
	*timestamp += d.any()
	o.MaxTimestamp = *timestamp
	crc := uint32(d.within(0, math.MaxUint32))
	if flags&hasProducer != 0 {
		o.ID, o.Epoch = d.any(), int16(d.within(math.MinInt16, math.MaxInt16))
		o.Sequence, o.Transactional = int32(d.within(math.MinInt32, math.MaxInt32)), flags&isTransactional != 0
	}
	return o.HeaderWithCRC(crc)
}

func readAnswer(from io.Reader) (answer, error) {
	size, err := readSize(from, maxAnswerBytes)
	if err != nil {
		return answer{}, err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(from, frame); err != nil {
		return answer{}, err
	}
	d := newDecoder(frame)
	a := answer{kind: answerKind(d.within(0, int64(farewell))), number: d.any(), clock: time.Duration(d.any())}
	for a.charge = d.within(0, math.MaxInt32); d.hasMore(); {
		code := int16(d.within(math.MinInt16, math.MaxInt16))
		v := Verdict{LogStart: d.any()}
		if code == 0 {
			v.BaseOffset, v.MaxTimestamp = d.any(), d.any()
		} else {
			flags := d.any()
			v.Refusal = &Refusal{
				Code: code, Reason: string(d.bytes()),
				ByLog: flags&refusedByLog != 0, Moving: flags&refusedWhileMoving != 0,
			}
		}
		a.verdicts = append(a.verdicts, v)
	}
	return a, d.err()
}
