package journal_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journal"
)

// heldRelay hands each call of Send to the test. A batch's Details are its name.
type heldRelay struct {
	*fixture
	sent    chan []*journal.Outgoing
	decided chan struct{}
}

func (f *fixture) newRelay() *heldRelay {
	return &heldRelay{f, make(chan []*journal.Outgoing), make(chan struct{})}
}

func (r *heldRelay) Send(batches []*journal.Outgoing) {
	select {
	case r.sent <- batches:
		select {
		case <-r.decided:
			return
		case <-r.ctx.Done():
		}
	case <-r.ctx.Done():
	}
	for _, o := range batches {
		if o.IsUndecided() {
			o.Failed(journal.ErrEnded, true)
		}
	}
}

// receive receives a batch of one record of that size. With no sequencer, the partition's id says who leads it.
func (r *heldRelay) receive(name string, partition int64, size int, sequence journal.Sequencer) *journal.Receipt {
	r.t.Helper()
	from := journal.Request{
		Sender: &r.client, Class: journal.ClassOf(size), Remote: &journal.Remote{Relay: r, Details: name},
	}
	if sequence == nil {
		from.Remote.Leader = model.SessionID{byte(1 + partition%2)}
	}
	entry := must.Get(r.Reserve(r.ctx, recordtest.Values(strings.Repeat("x", size)), from.Class))(r.t)
	return new(must.Get(r.Receive(entry, partition, from, sequence))(r.t))
}

// expect returns the next batches that the relay is given. The test must end that call with done.
func (r *heldRelay) expect(want ...string) []*journal.Outgoing {
	r.t.Helper()
	r.Wake()
	select {
	case batches := <-r.sent:
		var got []string
		for _, o := range batches {
			got = append(got, o.Details.(string))
		}
		must.Equal(r.t, "the relayed batches", want, got)
		return batches
	case <-r.ctx.Done():
		r.t.Fatalf("%q have not been relayed", want)
		return nil
	}
}

func (r *heldRelay) done() { r.decided <- struct{}{} }

// place ends a call by giving its batches the offsets from base on.
func (r *heldRelay) place(base int64, batches []*journal.Outgoing) *journal.Delivery {
	d := journal.BeginDelivery(batches)
	for i, o := range batches {
		o.Placed(d, base+int64(i), 0)
	}
	r.done()
	return d
}

func moved(journal.Entry) (journal.Placement, error) {
	return journal.Placement{}, journal.ErrNotLeader
}

func TestRaceLocalBatchOvertakesOneThatIsBeingRelayed(t *testing.T) {
	f := start(t, inlineRate)
	r := f.newRelay()
	first := r.receive("first", 1, light, nil)
	r.expect("first")
	// The partition moves to this broker, and the old leader refuses the batch.
	second := r.receive("second", 1, light, f.sequencer(1))
	must.Equal(t, "the partition is held", true, f.client.Holds([]int64{1}))
	must.Equal(t, "another is", false, f.client.Holds([]int64{2}))
	r.done()
	r.place(7, r.expect("first", "second")).Committed(0)
	must.Equal(t, "the offsets", []int64{7, 8}, []int64{f.commit(first), f.commit(second)})
	f.expectCommitted()
}

func TestRacePartitionMovesDuringAnUpload(t *testing.T) {
	f := start(t, inlineRate)
	r := f.newRelay()
	uploaded := r.receive("uploaded", 1, heavy, moved)
	batches := r.expect("uploaded")
	must.Equal(t, "it goes as a pointer", true, batches[0].Portion != nil)
	// The next leader is not ready for it either.
	behind := r.receive("behind", 1, light, nil)
	must.Succeed(t, f.AwaitUploads(f.ctx))
	must.Equal(t, "the pointer expires long before its object", true,
		!batches[0].Expires.IsZero() && time.Until(batches[0].Expires) < model.JournalObjectLifetime/2)
	puts := f.bucket.Count(buckettest.Put)
	r.done()
	r.place(0, r.expect("uploaded", "behind")).Committed(0)
	must.Equal(t, "the offsets", []int64{0, 1}, []int64{f.commit(uploaded), f.commit(behind)})
	must.Equal(t, "the PUTs", puts, f.bucket.Count(buckettest.Put))
}

func TestBatchesBehindARelayedOneFailIfItWillBeRetried(t *testing.T) {
	for _, retried := range []bool{true, false} {
		t.Run(fmt.Sprint(retried), func(t *testing.T) {
			f := start(t, inlineRate)
			r, errRefused := f.newRelay(), errors.New("refused")
			first, undecided := r.receive("first", 1, light, nil), r.receive("undecided", 1, light, nil)
			sent := r.expect("first", "undecided")
			queued := r.receive("queued", 1, light, nil)
			r.receive("other", 2, light, nil)
			sent[0].Failed(errRefused, retried)
			r.done()
			var want error
			if retried {
				want = journal.ErrDropped
				r.place(0, r.expect("other")).Committed(0)
			} else {
				r.place(0, r.expect("undecided", "queued", "other")).Committed(0)
			}
			for receipt, want := range map[*journal.Receipt]error{first: errRefused, undecided: want, queued: want} {
				if err := receipt.Wait(f.ctx); !errors.Is(err, want) {
					t.Errorf("a batch ended with %v, want %v", err, want)
				}
			}
		})
	}
}

func TestRaceReceiverFinishesAnObjectThatALeaderMayStillPointAt(t *testing.T) {
	f := start(t, 0)
	r := f.newRelay()
	// A batch of this broker's own shows that the relay's last call has been dealt with.
	local := func() { f.commit(f.add(2, light)) }
	isFinished := func(number int64) bool { return f.FinishedBelow() > number }
	r.receive("answered", 1, light, nil)
	answered := r.place(0, r.expect("answered"))
	local()
	must.Equal(t, "it is finished before the leader's commit", false, isFinished(0))
	answered.Committed(0)
	must.Eventually(t, "both objects are finished", func() bool { return isFinished(1) })

	receipt, errLost := r.receive("lost", 1, light, nil), errors.New("lost")
	r.place(1, r.expect("lost")).Lost(errLost)
	if err := receipt.Wait(f.ctx); !errors.Is(err, errLost) {
		t.Errorf("the batch ended with %v", err)
	}
	local()
	must.Equal(t, "it is finished though the leader's answer was lost", false, isFinished(2))
}

func TestAnObjectHasOnePortionForEachLeader(t *testing.T) {
	f := start(t, 0)
	r := f.newRelay()
	// Until the buffer is woken, or its timer fires, the batches share an object. A slow machine may split them.
	must.Eventually(t, "the batches share an object", func() bool {
		for partition := range int64(4) {
			r.receive("", partition, light, nil)
		}
		f.Wake()
		var all []*journal.Outgoing
		for len(all) < 4 {
			batches := <-r.sent
			all = append(all, batches...)
			r.place(0, batches).Committed(0)
		}
		if all[0].Portion.Object != all[3].Portion.Object {
			return false
		}
		size := all[0].Portion.Object.Size / 4
		for i, want := range [][3]int64{{0, 2, 0}, {2, 4, 2}, {0, 2, 1}, {2, 4, 3}} {
			o := all[i]
			must.Equal(t, "a batch's portion and position, in batches", want,
				[3]int64{o.Portion.Start / size, o.Portion.End / size, o.Position / size})
		}
		return true
	})
}

func TestTheReceiverAlonePaysForARelayedBatchAndItsCommit(t *testing.T) {
	// This leader has no budget of its own.
	f := start(t, 0)
	batch := journal.Relayed{
		Batch: recordtest.Values("a"), Expires: time.Now().Add(must.Timeout), CommitCharge: new(atomic.Int64),
	}
	f.commit(&journal.Receipt{Placement: must.Get(f.Accept(f.ctx, batch, f.sequencer(1)))(t)})
	f.expectRoutes("inline")
	must.Equal(t, "the charge", int64(4<<10-len(batch.Batch)), batch.CommitCharge.Load())
}

func TestRaceBrokersRelayToEachOtherWithFullBuffers(t *testing.T) {
	f := start(t, inlineRate)
	for _, class := range []journal.SizeClass{journal.Small, journal.Large} {
		defer must.Get(f.Reserve(f.ctx, make([]byte, bufferBytes), class))(t).Release()
	}
	batch := journal.Relayed{Batch: recordtest.Values("a"), Expires: time.Now().Add(must.Timeout)}
	f.commit(&journal.Receipt{Placement: must.Get(f.Accept(f.ctx, batch, f.sequencer(1)))(t)})
}
