package plans_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/plans"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

var (
	object  = &hot.Object{Key: "journal-objects/7c9e6679-7425-40de-944b-e07fc1f90ae7.12345.journal", Size: 4 << 20}
	request = &plans.Request{
		CommittedOnly: true, MaxWait: time.Second, MinBytes: 1, MaxBytes: 1 << 20,
		Partitions: []plans.Wanted{
			{Topic: model.TopicID{1}, Index: 3, Epoch: -1, Offset: 100, MaxBytes: 1000},
			{Topic: model.TopicID{1}, Index: 0, Epoch: 4, Offset: -5, MaxBytes: 1000, WithBytes: true},
			{Topic: model.TopicID{2}, Index: 0, Epoch: 4, Offset: 7},
		},
	}
	answer = &plans.Answer{Unread: 9, Partitions: []plans.Planned{
		{Plan: tiering.Plan{
			Bounds: tiering.Bounds{LogStart: 2, LastStableOffset: 150, HighWatermark: 200},
			Parts: []tiering.Part{
				{Pointer: journal.Pointer{Object: object, Size: 70, Base: 90, End: 110, Checksum: 1 << 31}},
				{Batches: []byte("batches")},
				{Pointer: journal.Pointer{Object: object, Position: 99, Size: 70, Base: 120, End: 121, Epoch: -1}},
			},
			Aborts: []model.Abort{{ProducerID: 7, FirstOffset: 50, MarkerOffset: 110}},
		}},
		{ErrorCode: 1},
		{Plan: tiering.Plan{
			Bounds: tiering.Bounds{LastStableOffset: 30, HighWatermark: 30}, TieredEnd: 20, TieredAborts: true,
		}},
	}}
	ahead = []cold.Demand{{Object: *object, Range: cold.Range{Start: 5, End: 500}, Bytes: 140}}
)

func bodyOf(t testing.TB, want plans.Kind, message []byte) []byte {
	t.Helper()
	r := bytes.NewReader(message)
	kind, size, err := plans.ReadHeader(r)
	must.Succeed(t, err)
	must.Equal(t, "the kind", want, kind)
	must.Equal(t, "the size", int64(r.Len()), size)
	return message[len(message)-r.Len():]
}

func TestMessagesComeBackAsTheyWereSentOrNotAtAll(t *testing.T) {
	for kind, tc := range map[plans.Kind]struct {
		message []byte
		want    any
		decode  func([]byte) (any, error)
	}{
		plans.KindRequest: {request.Encode(), request, func(b []byte) (any, error) { return plans.DecodeRequest(b) }},
		plans.KindAnswer: {
			answer.Encode(request), answer, func(b []byte) (any, error) { return plans.DecodeAnswer(b, request) },
		},
		plans.KindAhead: {plans.EncodeAhead(ahead), ahead, func(b []byte) (any, error) { return plans.DecodeAhead(b) }},
	} {
		body := bodyOf(t, kind, tc.message)
		must.Equal(t, "the message", tc.want, must.Get(tc.decode(body))(t))
		for size := range len(body) {
			if _, err := tc.decode(body[:size]); !errors.Is(err, plans.ErrMalformed) {
				t.Fatalf("kind %d, cut to %d bytes: %v", kind, size, err)
			}
		}
	}
	for _, header := range [][]byte{{9, 0, 0, 0, 0}, {byte(plans.KindRequest), 1, 0, 0, 0}} {
		_, _, err := plans.ReadHeader(bytes.NewReader(header))
		must.Equal(t, "an unknown kind or size is refused", true, errors.Is(err, plans.ErrMalformed))
	}
}

func TestAPartitionCostsFewBytes(t *testing.T) {
	const partitions, offset, pieceBytes = 1000, 100_000_000, 4000
	req, resp := new(plans.Request), new(plans.Answer)
	for i := range int64(partitions) {
		req.Partitions = append(req.Partitions,
			plans.Wanted{Topic: model.TopicID{1}, Index: int32(i), Epoch: 3, Offset: offset, MaxBytes: 1 << 20})
		pointer := journal.Pointer{
			Object: object, Position: i * pieceBytes, Size: pieceBytes, Base: offset, End: offset + 40, Epoch: 3,
		}
		resp.Partitions = append(resp.Partitions, plans.Planned{Plan: tiering.Plan{
			Bounds: tiering.Bounds{LogStart: offset / 2, LastStableOffset: offset + 40, HighWatermark: offset + 40},
			Parts:  []tiering.Part{{Pointer: pointer}},
		}})
	}
	if each := (len(req.Encode()) + len(resp.Encode(req))) / partitions; each > 33 {
		t.Fatalf("a partition with one pointer takes %d bytes, there and back", each)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(bodyOf(f, plans.KindRequest, request.Encode()))
	f.Add(bodyOf(f, plans.KindAnswer, answer.Encode(request)))
	f.Add(bodyOf(f, plans.KindAhead, plans.EncodeAhead(ahead)))
	f.Fuzz(func(t *testing.T, body []byte) {
		if req, err := plans.DecodeRequest(body); err == nil {
			again := must.Get(plans.DecodeRequest(bodyOf(t, plans.KindRequest, req.Encode())))(t)
			must.Equal(t, "the request", req, again)
		}
		if a, err := plans.DecodeAnswer(body, request); err == nil {
			must.Get(plans.DecodeAnswer(bodyOf(t, plans.KindAnswer, a.Encode(request)), request))(t)
		}
		if demands, err := plans.DecodeAhead(body); err == nil {
			must.Get(plans.DecodeAhead(bodyOf(t, plans.KindAhead, plans.EncodeAhead(demands))))(t)
		}
	})
}
