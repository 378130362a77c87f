package journal_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journal"
)

func TestTheInlineBudgetDecidesTheRoute(t *testing.T) {
	for name, tc := range map[string]struct {
		rate  int64
		size  int
		route string
		puts  int
	}{
		"a small request within it": {1 << 20, light, "inline", 0},
		"a large request within it": {16 << 20, 1 << 20, "inline", 0},
		"a small request beyond it": {1 << 10, 100 << 10, "uploaded", 1},
		"a large request beyond it": {1 << 10, 1 << 20, "uploaded", 1},
		"no budget":                 {0, light, "uploaded", 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, tc.rate)
			f.commit(f.add(1, tc.size))
			f.expectCommitted("1:0-1")
			f.expectRoutes(tc.route)
			must.Equal(t, "PUTs", tc.puts, f.bucket.Count(buckettest.Put))
		})
	}
}

func TestRaceInlineBatchOvertakesItsConnectionsUpload(t *testing.T) {
	f := start(t, inlineRate)
	begun, release := f.holdNextPut()
	first := f.add(1, heavy)
	<-begun
	behind := f.add(1, light)
	must.Equal(t, "the offset of another connection's batch", 0,
		f.commit(f.addFrom(journal.Request{Sender: &journal.Sender{}}, 1, light)))
	f.expectCommitted("1:0-1")
	release()
	must.Equal(t, "the offsets", []int64{1, 2}, []int64{f.commit(first), f.commit(behind)})
}

func TestRaceLaterUploadEndsFirst(t *testing.T) {
	f := start(t, 0)
	begun, release := f.holdNextPut()
	first := f.add(1, heavy)
	<-begun
	// The second object holds a batch of another connection too, which the slow PUT must not hold up.
	other := f.addFrom(journal.Request{Sender: &journal.Sender{}}, 2, light)
	second := f.add(1, heavy)
	f.commit(other)
	f.expectCommitted("2:0-1")
	release()
	must.Equal(t, "the offsets", []int64{0, 1}, []int64{f.commit(first), f.commit(second)})
}

func TestRaceAbandonedUploadLandsBehindNewerBatches(t *testing.T) {
	f := start(t, inlineRate)
	begun, release := f.holdNextPut()
	var timedOut atomic.Bool
	old := &journal.Sender{}
	stale := f.addFrom(journal.Request{Sender: old, Abandoned: timedOut.Load}, 1, heavy)
	<-begun
	waiting := journal.Request{Sender: old, Abandoned: func() bool { return false }}
	behind, elsewhere := f.addFrom(waiting, 1, light), f.addFrom(waiting, 2, light)
	timedOut.Store(true)
	f.commit(f.add(1, light))
	release()

	f.commit(elsewhere)
	for name, receipt := range map[string]*journal.Receipt{"abandoned": stale, "next": behind} {
		if err := receipt.Wait(f.ctx); !errors.Is(err, journal.ErrDropped) {
			t.Errorf("the %s batch ended with %v", name, err)
		}
	}
	f.expectCommitted("1:0-1", "2:0-1")
}

func TestBatchesBehindARefusedOneFailThoughTheirUploadGoesOn(t *testing.T) {
	f := start(t, 0)
	errRefused := errors.New("refused")
	refuse := func(journal.Entry) (journal.Placement, error) { return journal.Placement{}, errRefused }
	begun, releaseFirst := f.holdNextPut()
	entry := must.Get(f.Reserve(f.ctx, recordtest.Values("a"), journal.Small))(t)
	refused := must.Get(f.Receive(entry, 1, journal.Request{Sender: &f.client}, refuse))(t)
	f.Wake()
	<-begun
	begun, releaseSecond := f.holdNextPut()
	behind := f.add(1, heavy)
	<-begun
	releaseFirst()
	if err := refused.Wait(f.ctx); !errors.Is(err, errRefused) {
		t.Errorf("the refused batch ended with %v", err)
	}
	// The failure must not spread to a batch that arrives after it, though that waits behind a dropped one.
	retry := f.add(1, light)
	releaseSecond()
	if err := behind.Wait(f.ctx); !errors.Is(err, journal.ErrDropped) {
		t.Errorf("the batch behind it ended with %v", err)
	}
	must.Equal(t, "a client that expects no answer is to be told", true, f.client.LostUnanswered())
	must.Equal(t, "the offset of a retry", 0, f.commit(retry))
}

func TestAnObjectWhoseUploadFailsOrStallsGoesInline(t *testing.T) {
	for name, put := range map[string]func(context.Context, buckettest.Call) error{
		"fails":  func(context.Context, buckettest.Call) error { return os.ErrDeadlineExceeded },
		"stalls": func(ctx context.Context, _ buckettest.Call) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, 4<<20)
			f.bucket.Before(put)
			f.commit(f.add(1, 1<<20))
			f.expectRoutes("inline")
			must.Eventually(t, "the key that was tried is queued for deletion", func() bool {
				return slices.Equal(f.garbage(), []string{f.bucket.Calls()[0].Key})
			})
		})
	}
}

func TestAnUploadThatNobodyWantsIsGivenUp(t *testing.T) {
	f := start(t, 0)
	f.bucket.Before(func(context.Context, buckettest.Call) error { return os.ErrDeadlineExceeded })
	receipt := f.addFrom(journal.Request{Sender: &f.client, Abandoned: func() bool { return true }}, 1, heavy)
	if err := receipt.Wait(f.ctx); !errors.Is(err, journal.ErrDropped) {
		t.Errorf("the batch ended with %v", err)
	}
	f.expectRoutes()
}

func TestASlowPutIsHedgedUnderASecondKey(t *testing.T) {
	f := start(t, 0)
	f.commit(f.add(1, light)) // This shows how long a PUT takes.
	begun, _ := f.holdNextPut()
	receipt := f.add(1, light)
	f.Wake()
	slow := <-begun
	f.commit(receipt)

	used := f.rows()[1].Objects[0]
	if used == slow {
		t.Fatalf("the row points at %q, whose PUT has not returned", slow)
	}
	must.Eventually(t, "the slow PUT's key is queued for deletion",
		func() bool { return slices.Contains(f.garbage(), slow) })
	must.Equal(t, "the key in use is queued too", false, slices.Contains(f.garbage(), used))
}

func TestLargeRequestsCannotTakeTheBufferOfSmallOnes(t *testing.T) {
	f := start(t, inlineRate)
	batch := recordtest.Values(strings.Repeat("x", 1<<20))
	fill := func() (entries []journal.Entry) {
		for range bufferBytes / 8 * 7 / len(batch) {
			entries = append(entries, must.Get(f.Reserve(f.ctx, batch, journal.Large))(t))
		}
		return entries
	}
	entries := fill()
	if _, err := f.Reserve(cancelled(), batch, journal.Large); err == nil {
		t.Fatal("large requests took more than seven eighths of the buffer")
	}
	f.commit(f.add(2, light))

	// Both a commit and Release give the space back.
	from := journal.Request{Sender: &f.client, Class: journal.Large}
	f.commit(new(must.Get(f.Receive(entries[0], 1, from, f.sequencer(1)))(t)))
	for _, entry := range entries[1:] {
		entry.Release()
	}
	fill()
}
