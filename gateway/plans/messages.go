// Package plans is the protocol in which a broker asks a leader in another zone where a consumer's next batches are.
// It knows nothing of Kafka's Fetch. docs/format/peer.md specifies the messages, which this file encodes. Stream is the
// asking end, and the leader's end is in gateway/api/records.
package plans

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
)

// ErrMalformed means that a message is not as the protocol says. Its stream must be closed.
var ErrMalformed = errors.New("a malformed message on a stream of plans")

// Kind is the kind of a message.
type Kind byte

// The first two go to the leader, and the others come from it.
const (
	KindRequest Kind = 1
	// KindHurry has no body. It has a request that is waiting answered at once.
	KindHurry  Kind = 2
	KindAnswer Kind = 3
	// KindAhead follows an answer, and names objects that the consumer will need next.
	KindAhead Kind = 4
)

const (
	headerBytes = 5
	// maxObjectBytes covers the largest batch, with an object's worth of others.
	maxObjectBytes = 256 << 20
	maxKeyBytes    = 1024
)

var maxBodyBytes = map[Kind]int64{KindRequest: 4 << 20, KindHurry: 0, KindAnswer: 128 << 20, KindAhead: 256 << 10}

// ReadHeader reads the start of a message, and returns the size of the rest.
func ReadHeader(r io.Reader) (_ Kind, bodyBytes int64, err error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, 0, err
	}
	kind, size := Kind(header[0]), int64(binary.BigEndian.Uint32(header[1:]))
	if most, known := maxBodyBytes[kind]; !known || size > most {
		return 0, 0, fmt.Errorf("%w: it is of kind %d and has %d bytes", ErrMalformed, kind, size)
	}
	return kind, size, nil
}

// Request asks for the plans of partitions that one broker leads.
type Request struct {
	// CommittedOnly is Kafka's read_committed.
	CommittedOnly bool
	// BoundsOnly asks for plans that cover no batches.
	BoundsOnly bool
	// The leader waits up to MaxWait for MinBytes, and plans about MaxBytes.
	MaxWait            time.Duration
	MinBytes, MaxBytes int32
	Partitions         []Wanted
}

// Wanted is one partition of a request.
type Wanted struct {
	Topic model.TopicID
	Index int32
	// Epoch is the leader epoch that the consumer believes in, or negative.
	Epoch    int32
	Offset   int64
	MaxBytes int32
	// WithBytes asks for the batches themselves, if the leader has them.
	WithBytes bool
}

// Answer answers a request.
type Answer struct {
	// Unread is what counts towards the request's MinBytes.
	Unread int64
	// Partitions are in the order of the request.
	Partitions []Planned
}

// Planned is a plan, or else Kafka's code for why there is none.
type Planned struct {
	ErrorCode int16
	tiering.Plan
}

// Encode returns the whole message.
func (r *Request) Encode() []byte {
	e := newEncoder(make([]byte, 0, 64+10*len(r.Partitions)), KindRequest)
	e.put(flags(r.CommittedOnly, r.BoundsOnly), r.MaxWait.Milliseconds(), int64(r.MinBytes), int64(r.MaxBytes),
		int64(len(r.Partitions)))
	var last Wanted
	for _, w := range r.Partitions {
		e.put(flags(w.WithBytes, w.Topic != last.Topic))
		if w.Topic != last.Topic {
			e.data = append(e.data, w.Topic[:]...)
		}
		e.put(int64(w.Index), int64(w.Epoch), w.Offset, int64(w.MaxBytes)-int64(last.MaxBytes))
		last = w
	}
	return e.finish()
}

// DecodeRequest decodes the body of a request.
func DecodeRequest(body []byte) (*Request, error) {
	d, r := decoder{rest: body}, new(Request)
	r.CommittedOnly, r.BoundsOnly = d.flags()
	r.MaxWait = time.Duration(d.next(0, math.MaxInt32)) * time.Millisecond
	r.MinBytes, r.MaxBytes = d.int32(), d.int32()
	var w Wanted
	for n := d.count(); n > 0 && !d.damaged; n-- {
		var newTopic bool
		if w.WithBytes, newTopic = d.flags(); newTopic {
			copy(w.Topic[:], d.bytes(int64(len(w.Topic))))
		}
		w.Index, w.Epoch, w.Offset = d.int32(), d.int32(), d.next(math.MinInt64, math.MaxInt64)
		w.MaxBytes += int32(d.next(-int64(w.MaxBytes), math.MaxInt32-int64(w.MaxBytes)))
		r.Partitions = append(r.Partitions, w)
	}
	return r, d.finish()
}

// Encode returns the whole message, which comes from bufpool. Offsets are written as distances from those of req.
func (a *Answer) Encode(req *Request) []byte {
	size := 64
	for i := range a.Partitions {
		size += 16 + 16*len(a.Partitions[i].Aborts)
		for _, part := range a.Partitions[i].Parts {
			size += 24 + len(part.Batches)
		}
	}
	e := newEncoder(bufpool.Get(size)[:0], KindAnswer)
	e.put(a.Unread)
	for i := range a.Partitions {
		if e.put(int64(a.Partitions[i].ErrorCode)); a.Partitions[i].ErrorCode == 0 {
			e.plan(&a.Partitions[i].Plan, req.Partitions[i].Offset)
		}
	}
	return e.finish()
}

func (e *encoder) plan(p *tiering.Plan, offset int64) {
	e.put(p.HighWatermark-offset, p.HighWatermark-p.LastStableOffset, p.LogStart)
	if e.put(flags(p.TieredEnd > 0, p.TieredAborts)); p.TieredEnd > 0 {
		e.put(p.TieredEnd - offset)
	}
	e.put(int64(len(p.Parts)))
	end := offset
	for _, part := range p.Parts {
		if e.object(part.Object); part.Object == nil {
			e.put(int64(len(part.Batches)))
			e.data = append(e.data, part.Batches...)
			continue
		}
		e.put(part.Position, part.Size, part.Base-end, part.End-part.Base, int64(part.Epoch))
		e.data, end = binary.BigEndian.AppendUint32(e.data, part.Checksum), part.End
	}
	e.put(int64(len(p.Aborts)))
	for _, a := range p.Aborts {
		e.put(a.ProducerID, a.FirstOffset-offset, a.MarkerOffset-offset)
	}
}

// DecodeAnswer decodes the body of the answer to req. The plans' batches point into body.
func DecodeAnswer(body []byte, req *Request) (*Answer, error) {
	d := decoder{rest: body}
	a := &Answer{Unread: d.next(0, math.MaxInt64), Partitions: make([]Planned, len(req.Partitions))}
	for i := range a.Partitions {
		p := &a.Partitions[i]
		if p.ErrorCode = int16(d.next(math.MinInt16, math.MaxInt16)); p.ErrorCode == 0 {
			d.plan(&p.Plan, req.Partitions[i].Offset)
		}
	}
	return a, d.finish()
}

func (d *decoder) plan(p *tiering.Plan, offset int64) {
	p.HighWatermark = d.offsetFrom(offset)
	p.LastStableOffset = p.HighWatermark - d.next(0, p.HighWatermark)
	p.LogStart = d.next(0, math.MaxInt64)
	var tiered bool
	if tiered, p.TieredAborts = d.flags(); tiered {
		p.TieredEnd = d.offsetFrom(offset)
	}
	for n, end := d.count(), offset; n > 0 && !d.damaged; n-- {
		var part tiering.Part
		if part.Object = d.object(); part.Object == nil {
			part.Batches = d.bytes(d.next(1, math.MaxInt32))
		} else {
			part.Position, part.Size = d.next(0, maxObjectBytes), d.next(1, maxObjectBytes)
			part.Base = d.offsetFrom(end)
			part.End = part.Base + d.next(1, math.MaxInt64-part.Base)
			part.Epoch = d.int32()
			var checksum [4]byte
			copy(checksum[:], d.bytes(4))
			part.Checksum, end = binary.BigEndian.Uint32(checksum[:]), part.End
		}
		p.Parts = append(p.Parts, part)
	}
	for n := d.count(); n > 0 && !d.damaged; n-- {
		p.Aborts = append(p.Aborts, model.Abort{
			ProducerID: d.next(0, math.MaxInt64), FirstOffset: d.offsetFrom(offset), MarkerOffset: d.offsetFrom(offset),
		})
	}
}

// EncodeAhead returns the whole message that names what a consumer will want next.
func EncodeAhead(demands []cold.Demand) []byte {
	e := newEncoder(nil, KindAhead)
	e.put(int64(len(demands)))
	for _, d := range demands {
		e.object(&d.Object)
		e.put(d.Start, d.End-d.Start, d.Bytes)
	}
	return e.finish()
}

// DecodeAhead decodes the body of such a message.
func DecodeAhead(body []byte) (demands []cold.Demand, _ error) {
	d := decoder{rest: body}
	for n := d.count(); n > 0 && !d.damaged; n-- {
		var object *hot.Object
		if object = d.object(); object == nil {
			return nil, ErrMalformed
		}
		start := d.next(0, maxObjectBytes)
		wanted := cold.Range{Start: start, End: start + d.next(1, maxObjectBytes)}
		demands = append(demands, cold.Demand{Object: *object, Range: wanted, Bytes: d.next(1, maxObjectBytes)})
	}
	return demands, d.finish()
}
