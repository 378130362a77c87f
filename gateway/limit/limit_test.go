package limit_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/gateway/limit"
)

// stall takes room and holds it, stalled, until it is evicted or ctx ends.
func stall(ctx context.Context, room *limit.Room, bytes int64) (evicted bool) {
	own, evict := context.WithCancel(ctx)
	defer evict()
	tenant := &limit.Tenant{Evict: func(*limit.Error) { evict() }}
	hold, _ := room.Take(own, tenant, bytes)
	defer hold.Release()
	tenant.Reading.Restart()
	<-own.Done()
	return ctx.Err() == nil
}

// inBubble gives test simulated time, and ends what it has started.
func inBubble(t *testing.T, test func(ctx context.Context, t *testing.T, clients *sync.WaitGroup)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var clients sync.WaitGroup
		defer clients.Wait()
		defer cancel()
		test(ctx, t, &clients)
	})
}

func timeToTake(ctx context.Context, t *testing.T, room *limit.Room, bytes int64) time.Duration {
	began := time.Now()
	hold, err := room.Take(ctx, new(limit.Tenant), bytes)
	if err != nil {
		t.Fatal(err)
	}
	hold.Release()
	return time.Since(began)
}

func TestAStalledTenantStaysUntilItsRoomIsNeeded(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		room, evicted := limit.NewRoom("room", 100), make(chan bool, 1)
		clients.Go(func() { evicted <- stall(ctx, room, 80) })
		time.Sleep(time.Minute)
		if waited := timeToTake(ctx, t, room, 20); waited != 0 || len(evicted) > 0 {
			t.Fatalf("what fits waited %v, and evicted %d", waited, len(evicted))
		}
		if waited := timeToTake(ctx, t, room, 21); waited > 50*time.Millisecond || !<-evicted {
			t.Fatalf("what does not fit waited %v", waited)
		}
	})
}

func TestATenantThatMovesIsNeverEvicted(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		room := limit.NewRoom("room", 100)
		slow := &limit.Tenant{Evict: func(err *limit.Error) { t.Errorf("evicted: %v", err) }}
		hold := room.Force(slow, 100)
		clients.Go(func() {
			defer hold.Release()
			for range 20 {
				slow.Writing.Restart()
				time.Sleep(limit.Grace / 2)
			}
		})
		if waited := timeToTake(ctx, t, room, 1); waited != 10*limit.Grace {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestAQueueOfStallersDoesNotStarveANewcomer(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		room := limit.NewRoom("room", 128)
		for range 2000 {
			clients.Go(func() { stall(ctx, room, 1) })
		}
		time.Sleep(time.Millisecond)
		if waited := timeToTake(ctx, t, room, 1); waited > limit.Grace+50*time.Millisecond {
			t.Errorf("right behind the stallers, it waited %v", waited)
		}
		time.Sleep(2 * limit.Grace)
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if waited := timeToTake(ctx, t, room, 16); waited != 0 {
				t.Fatalf("later, it waited %v", waited)
			}
		}
	})
}

func TestAnAbandonedWaitLeavesNothingBehind(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, _ *sync.WaitGroup) {
		room, tenant := limit.NewRoom("room", 100), new(limit.Tenant)
		hold := room.Force(tenant, 150)
		brief, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if _, err := room.Take(brief, tenant, 1); err == nil {
			t.Fatal("an overdrawn room took more")
		}
		hold.Release()
		hold.Release()
		if room.TryTake(tenant, 75) == nil || room.TryTake(tenant, 1) != nil {
			t.Error("the room is not exactly empty")
		}
	})
}

func TestTheLogNamesEachLimitAndIsNotFlooded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		counted := map[string]int{}
		log := limit.NewLog(slog.New(slog.NewTextHandler(&out, nil)), func(name string) { counted[name]++ })
		for range 1001 {
			log.Report("192.0.2.1", limit.Passed("first", "too many"))
			log.Report("192.0.2.1", limit.Passed("second", "too many"))
			time.Sleep(5 * time.Millisecond)
		}
		if counted["first"] != 1001 || counted["second"] != 1001 {
			t.Errorf("counted %v, want 1001 of each", counted)
		}
		for text, want := range map[string]int{"\n": 4, "limit=first": 2, "limit=second": 2, "lines_omitted=999": 2} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, &out)
			}
		}
	})
}

func TestWhatFitsPassesWhatDoesNot(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		room, tenant, granted := limit.NewRoom("room", 100), new(limit.Tenant), make(chan int64, 3)
		first, second := room.Force(tenant, 10), room.Force(tenant, 90)
		for _, bytes := range []int64{60, 10, 30} {
			clients.Go(func() {
				if _, err := room.Take(ctx, tenant, bytes); err == nil {
					granted <- bytes
				}
			})
			synctest.Wait()
		}
		first.Release()
		if bytes := <-granted; bytes != 10 {
			t.Errorf("room for 10 bytes went to %d", bytes)
		}
		second.Release()
		if bytes := <-granted + <-granted; bytes != 90 {
			t.Errorf("room for 90 bytes went to %d", bytes)
		}
	})
}
