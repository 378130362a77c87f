package relay

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

func sampleBatches(origin time.Time) []Batch {
	object := &hot.Object{Key: "key", Size: 1 << 20}
	portion, other := &journal.Portion{Object: object, Start: 100, End: 900}, &journal.Portion{Object: object, End: 100}
	item := recordtest.Item{Value: []byte("v"), Timestamp: 1_700_000_000_000}
	spec := recordtest.Spec{Transactional: true, ProducerID: 9, Epoch: 2, Sequence: 5}
	inTransaction := recordtest.Build(spec, item, item)
	batches := []Batch{
		{Relayed: journal.Relayed{Batch: recordtest.Values("inline")}, Unanswered: true},
		{Relayed: journal.Relayed{Batch: recordtest.Values("a", "b"), Portion: portion, Position: 100}, Index: 3},
		{
			Relayed: journal.Relayed{Batch: inTransaction, Portion: portion, Position: 300, Class: journal.Large},
			Topic:   model.TopicID{7}, Transaction: Transaction{ID: "id", Version: 11, Serial: 4},
		},
		{Relayed: journal.Relayed{Batch: recordtest.Values("c"), Portion: other}, Topic: model.TopicID{7}},
	}
	for i := range batches {
		batches[i].ReceivedAt = origin.Add(time.Duration(i-2) * time.Second)
		batches[i].Expires = origin.Add(time.Duration(60-i) * time.Second)
	}
	return batches
}

func TestAMessageArrivesAsItWasSent(t *testing.T) {
	origin := time.Now()
	sent := sampleBatches(origin)
	got := must.Get(decodeMessage(encodeMessage(sent, origin)[4:], origin))(t)
	must.Equal(t, "the batches", len(sent), len(got))
	for i, want := range sent {
		facts := func(b record.Batch) []any { return []any{b.Outline(), b.CRC(), b.Count()} }
		must.Equal(t, "a header", facts(want.Batch), facts(got[i].Batch))
		if want.Portion != nil {
			must.Equal(t, "the bytes of a pointer's batch", record.HeaderSize, len(got[i].Batch))
			want.Batch = got[i].Batch
		}
		must.Equal(t, "a batch", want, got[i])
	}
}

func TestADamagedFrameIsRefused(t *testing.T) {
	origin := time.Now()
	frame := encodeMessage(sampleBatches(origin), origin)[4:]
	for i := range frame {
		damaged := bytes.Clone(frame)
		damaged[i] ^= 4
		if _, err := decodeMessage(damaged, origin); !errors.Is(err, errDamaged) {
			t.Fatalf("a change of byte %d gave %v", i, err)
		}
	}
	if _, err := readSize(bytes.NewReader([]byte{0x7f, 0, 0, 0}), maxMessageBytes); !errors.Is(err, errDamaged) {
		t.Errorf("a frame of 2 GB gave %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	origin := time.Now()
	for _, frame := range [][]byte{
		encodeMessage(sampleBatches(origin), origin),
		answer{kind: sequenced, verdicts: []Verdict{{}, {Refusal: &Refusal{Code: 6, Reason: "no"}}}}.encode(),
	} {
		f.Add(frame[4 : len(frame)-checksumBytes])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		e := append(newEncoder(4), body...)
		frame := e.frame()
		_, _ = readAnswer(bytes.NewReader(frame))
		batches, err := decodeMessage(frame[4:], origin)
		for i := 0; err == nil && i < len(batches); i++ {
			b := batches[i]
			if b.Batch.IsControl() || b.Portion != nil && (b.Position < b.Portion.Start ||
				b.Position+b.Batch.Size() > b.Portion.End || b.Portion.End > b.Portion.Object.Size) {
				t.Fatalf("it admits %+v in %+v", b, b.Portion)
			}
		}
	})
}

// connect returns a stream to a server, on which each write of the receiver first calls beforeWrite. The server
// drains when draining ends.
func connect(draining context.Context, t *testing.T, appendBatches Append, beforeWrite func()) *stream {
	t.Helper()
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer func() { _ = listener.Close() }()
	socket := must.Get(net.Dial("tcp", listener.Addr().String()))(t)
	accepted := must.Get(listener.Accept())(t)
	group := tasks.NewGroup()
	t.Cleanup(group.Stop)
	server := &Server{Append: appendBatches, Frames: mempool.NewPools().Relayed, Draining: draining}
	group.Go(func(ctx context.Context) { server.Serve(ctx, accepted) })
	awaitGone := func(ctx context.Context, _ <-chan struct{}) { <-ctx.Done() }
	return must.Get(openStream(slowSocket{socket.(*net.TCPConn), beforeWrite}, group, awaitGone))(t)
}

type slowSocket struct {
	*net.TCPConn
	beforeWrite func()
}

func (s slowSocket) Write(data []byte) (int, error) {
	s.beforeWrite()
	return s.TCPConn.Write(data)
}

func oneBatch(expires time.Time) []Batch {
	return []Batch{{Relayed: journal.Relayed{Batch: recordtest.Values("a"), ReceivedAt: time.Now(), Expires: expires}}}
}

func TestRaceMessageIsDelayedOnItsWay(t *testing.T) {
	t.Parallel()
	seen := make(chan time.Time, 1)
	refusal := &Refusal{Code: kerr.NotEnoughReplicas.Code, Reason: "full", ByLog: true}
	st := connect(context.Background(), t, func(_, _ context.Context, batches []Batch) []Verdict {
		seen <- batches[0].Expires
		return []Verdict{{LogStart: 3, Refusal: refusal}}
	}, func() { time.Sleep(20 * time.Millisecond) })
	expires := time.Now().Add(must.Timeout)
	verdicts := must.Get(st.exchange(oneBatch(expires), &api.Client{}, func(int64, error) {}))(t)
	// Both ends run on one clock here, so the two times can be compared.
	if late := (<-seen).Sub(expires); late > 0 {
		t.Errorf("the batch expires %v later on the leader", late)
	}
	must.Equal(t, "the verdicts", []Verdict{{LogStart: 3, Refusal: refusal}}, verdicts)
}

func TestRaceClientLeavesWhileItsBatchWaitsAtTheLeader(t *testing.T) {
	t.Parallel()
	hungUp := make(chan struct{})
	st := connect(context.Background(), t, func(_, attended context.Context, _ []Batch) []Verdict {
		close(hungUp)
		<-attended.Done()
		return []Verdict{{Refusal: &Refusal{Code: kerr.NotEnoughReplicas.Code}}}
	}, func() {})
	var ended sync.WaitGroup
	ended.Add(1)
	done := func(_ int64, err error) {
		defer ended.Done()
		if err != nil {
			t.Errorf("the leader's last answer was lost: %v", err)
		}
	}
	verdicts := must.Get(st.exchange(oneBatch(time.Now().Add(must.Timeout)), &api.Client{HungUp: hungUp}, done))(t)
	must.Equal(t, "the batch is refused", true, verdicts[0].Refusal != nil)
	must.Equal(t, "the stream is open", false, st.isOpen())
	ended.Wait()
}

func TestRaceLeaderShutsDownWhileAMessageIsOnItsWay(t *testing.T) {
	t.Parallel()
	draining, drain := context.WithCancel(context.Background())
	var st *stream
	st = connect(draining, t, nil, func() {
		drain()
		<-st.broken
	})
	_, err := st.exchange(oneBatch(time.Now().Add(must.Timeout)), &api.Client{}, func(_ int64, err error) {
		if err != nil {
			t.Errorf("the message's objects are left in doubt: %v", err)
		}
	})
	if !errors.Is(err, errUnread) {
		t.Errorf("the message ended with %v", err)
	}
}
