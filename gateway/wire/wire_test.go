package wire

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

const examples = 20

var someRecords = rapid.Custom(func(t *rapid.T) []byte {
	return bytes.Repeat(
		[]byte{rapid.Byte().Draw(t, "byte")},
		rapid.SampledFrom([]int{0, 1, 127, minReferencedChunk, 20_000}).Draw(t, "size"),
	)
})

func produceRequests(version int16) *rapid.Generator[*kmsg.ProduceRequest] {
	return rapid.Custom(func(t *rapid.T) *kmsg.ProduceRequest {
		req := &kmsg.ProduceRequest{
			Version: version, TransactionID: rapid.Ptr(rapid.String(), true).Draw(t, "transaction"),
			Acks: rapid.Int16().Draw(t, "acks"), TimeoutMillis: rapid.Int32().Draw(t, "timeout"),
		}
		for range rapid.IntRange(0, 3).Draw(t, "topics") {
			topic := kmsg.ProduceRequestTopic{
				Topic:   rapid.String().Draw(t, "name"),
				TopicID: rapid.Make[[16]byte]().Draw(t, "id"),
			}
			recordsOrNull := rapid.OneOf(someRecords, rapid.Just[[]byte](nil))
			for _, records := range rapid.SliceOfN(recordsOrNull, 0, 3).Draw(t, "records") {
				topic.Partitions = append(
					topic.Partitions,
					kmsg.ProduceRequestTopicPartition{Partition: rapid.Int32().Draw(t, "index"), Records: records},
				)
			}
			req.Topics = append(req.Topics, topic)
		}
		return req
	})
}

func TestDecodeProduceAgreesWithKmsg(t *testing.T) {
	for version := range int16(14) {
		for seed := range examples {
			sent := produceRequests(version).Example(seed)
			want := sent.AppendTo(nil)
			for i := range sent.Topics {
				sent.Topics[i].UnknownTags.Set(9, []byte("skipped"))
			}
			body, got := sent.AppendTo(nil), &kmsg.ProduceRequest{Version: version}
			if err := DecodeProduce(got, body); err != nil || !bytes.Equal(got.AppendTo(nil), want) {
				t.Fatalf("version %d, seed %d: decoded another request (%v)", version, seed, err)
			}
			if DecodeProduce(&kmsg.ProduceRequest{Version: version}, body[:len(body)-1]) == nil {
				t.Fatalf("version %d, seed %d: decoded a request that was cut short", version, seed)
			}
		}
	}
}

func TestDecodeProduceLimitsElements(t *testing.T) {
	sent := kmsg.ProduceRequest{
		Version: 9,
		Topics:  []kmsg.ProduceRequestTopic{{Partitions: make([]kmsg.ProduceRequestTopicPartition, MaxElements)}},
	}
	if err := DecodeProduce(&kmsg.ProduceRequest{Version: 9}, sent.AppendTo(nil)); !errors.Is(err, ErrMalformed) {
		t.Errorf("too many partitions gave %v", err)
	}
}

func FuzzDecodeProduce(f *testing.F) {
	for version := range int16(14) {
		f.Add(uint8(version), produceRequests(version).Example(int(version)).AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version uint8, body []byte) {
		ours, theirs := kmsg.ProduceRequest{
			Version: int16(version % 14),
		}, kmsg.ProduceRequest{
			Version: int16(version % 14),
		}
		if DecodeProduce(&ours, body) != nil {
			return
		}
		if err := theirs.ReadFrom(body); err != nil {
			t.Fatalf("kmsg refuses what we decode: %v", err)
		}
		theirs.UnknownTags = kmsg.Tags{}
		for i, topic := range theirs.Topics {
			theirs.Topics[i].UnknownTags = kmsg.Tags{}
			for j := range topic.Partitions {
				topic.Partitions[j].UnknownTags = kmsg.Tags{}
			}
		}
		if !bytes.Equal(ours.AppendTo(nil), theirs.AppendTo(nil)) {
			t.Fatalf("we decode %+v, and kmsg %+v", ours, theirs)
		}
	})
}

type fetched struct {
	resp   *kmsg.FetchResponse
	chunks [][][]byte
}

var fetchResponses = rapid.Custom(func(t *rapid.T) fetched {
	f := fetched{
		resp: &kmsg.FetchResponse{
			ThrottleMillis: rapid.Int32().Draw(t, "throttle"),
			ErrorCode:      rapid.Int16().Draw(t, "error"),
		},
	}
	offsets := rapid.Int64()
	for range rapid.IntRange(0, 3).Draw(t, "topics") {
		topic := kmsg.FetchResponseTopic{
			Topic:   rapid.String().Draw(t, "name"),
			TopicID: rapid.Make[[16]byte]().Draw(t, "id"),
		}
		for _, chunks := range rapid.SliceOfN(rapid.SliceOfN(someRecords, 0, 3), 0, 3).Draw(t, "chunks") {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition, p.ErrorCode = rapid.Int32().Draw(t, "index"), rapid.Int16().Draw(t, "error")
			p.HighWatermark, p.LastStableOffset, p.LogStartOffset = offsets.Draw(
				t,
				"end",
			), offsets.Draw(
				t,
				"stable",
			), offsets.Draw(
				t,
				"start",
			)
			if aborts := rapid.IntRange(-1, 2).Draw(t, "aborts"); aborts >= 0 {
				p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, aborts)
			}
			for i := range p.AbortedTransactions {
				p.AbortedTransactions[i].ProducerID, p.AbortedTransactions[i].FirstOffset = offsets.Draw(
					t,
					"producer",
				), offsets.Draw(
					t,
					"first",
				)
			}
			p.RecordBatches = append([]byte{}, bytes.Join(chunks, nil)...)
			topic.Partitions, f.chunks = append(topic.Partitions, p), append(f.chunks, chunks)
		}
		f.resp.Topics = append(f.resp.Topics, topic)
	}
	return f
})

func TestEncodeFetchAgreesWithKmsg(t *testing.T) {
	for seed := range examples {
		f := fetchResponses.Example(seed)
		for version := range int16(19) {
			f.resp.Version = version
			next := 0
			got := EncodeFetch(-7, f.resp, func() [][]byte { next++; return f.chunks[next-1] })
			if !bytes.Equal(bytes.Join(got, nil), EncodeResponse(-7, f.resp)) {
				t.Fatalf("version %d, seed %d: the encodings differ", version, seed)
			}
		}
	}
}

func TestReadFrameGrowsOnlyAsBytesArrive(t *testing.T) {
	for _, arrived := range []int{PrefixSize, firstRead, 300_000} {
		largest := 0
		_, err := ReadFrame(
			bytes.NewReader(make([]byte, arrived)),
			100<<20,
			func(size int) error { largest = size; return nil },
		)
		if err == nil || largest > 16*arrived {
			t.Errorf("%d bytes of a frame made it %d long (%v)", arrived, largest, err)
		}
	}
	_, err := ReadFrame(bytes.NewReader(make([]byte, 1<<20)), 1<<20, func(int) error { return io.ErrShortBuffer })
	if !errors.Is(err, io.ErrShortBuffer) {
		t.Errorf("a frame that may not grow gave %v", err)
	}
}

func FuzzFrame(f *testing.F) {
	for seed := range 5 {
		f.Add(
			kmsg.NewRequestFormatter(kmsg.FormatterClientID("client")).
				AppendRequest(nil, produceRequests(9).Example(seed), 1),
			true,
		)
	}
	f.Fuzz(func(t *testing.T, stream []byte, flexible bool) {
		size := 4 + int(ParsePrefix(stream).Size)
		if size < PrefixSize {
			return
		}
		frame, err := ReadFrame(bytes.NewReader(stream), size, func(int) error { return nil })
		if (err == nil) != (size <= len(stream)) || err == nil && !bytes.Equal(frame, stream[:size]) {
			t.Fatalf("a frame of %d bytes in a stream of %d gave %d bytes, %v", size, len(stream), len(frame), err)
		}
		if err != nil {
			return
		}
		if id, body, err := SplitRequest(frame, flexible); err == nil &&
			(!bytes.HasSuffix(frame, body) || len(id)+len(body) > size-PrefixSize) {
			t.Fatalf("the frame splits into %q and %x", id, body)
		}
	})
}
