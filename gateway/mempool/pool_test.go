package mempool_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/mempool"
)

// stall reserves memory and holds it, stalled, until it is evicted or ctx ends.
func stall(ctx context.Context, pool *mempool.Pool, bytes int64) (evicted bool) {
	own, evict := context.WithCancel(ctx)
	defer evict()
	owner := &mempool.Owner{Evict: func(*limit.Error) { evict() }}
	reservation, _ := pool.Reserve(own, owner, bytes)
	defer reservation.Release()
	owner.Reading.Restart()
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

func timeToReserve(ctx context.Context, t *testing.T, pool *mempool.Pool, bytes int64) time.Duration {
	began := time.Now()
	reservation, err := pool.Reserve(ctx, new(mempool.Owner), bytes)
	if err != nil {
		t.Fatal(err)
	}
	reservation.Release()
	return time.Since(began)
}

func TestAStalledOwnerStaysUntilItsMemoryIsNeeded(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		pool, evicted := mempool.New("pool", 100), make(chan bool, 1)
		clients.Go(func() { evicted <- stall(ctx, pool, 80) })
		time.Sleep(time.Minute)
		if waited := timeToReserve(ctx, t, pool, 20); waited != 0 || len(evicted) > 0 {
			t.Fatalf("what fits waited %v, and evicted %d", waited, len(evicted))
		}
		if waited := timeToReserve(ctx, t, pool, 21); waited > 50*time.Millisecond || !<-evicted {
			t.Fatalf("what does not fit waited %v", waited)
		}
	})
}

func TestAnOwnerThatMovesIsNeverEvicted(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		pool := mempool.New("pool", 100)
		slow := &mempool.Owner{Evict: func(err *limit.Error) { t.Errorf("evicted: %v", err) }}
		reservation := pool.Force(slow, 100)
		clients.Go(func() {
			defer reservation.Release()
			for range 20 {
				slow.Writing.Restart()
				time.Sleep(mempool.MaxStall / 2)
			}
		})
		if waited := timeToReserve(ctx, t, pool, 1); waited != 10*mempool.MaxStall {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestAQueueOfStallersDoesNotStarveANewcomer(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		pool := mempool.New("pool", 128)
		for range 2000 {
			clients.Go(func() { stall(ctx, pool, 1) })
		}
		time.Sleep(time.Millisecond)
		if waited := timeToReserve(ctx, t, pool, 1); waited > mempool.MaxStall+50*time.Millisecond {
			t.Errorf("right behind the stallers, it waited %v", waited)
		}
		time.Sleep(2 * mempool.MaxStall)
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if waited := timeToReserve(ctx, t, pool, 16); waited != 0 {
				t.Fatalf("later, it waited %v", waited)
			}
		}
	})
}

func TestAnAbandonedWaitLeavesNothingBehind(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, _ *sync.WaitGroup) {
		pool, owner := mempool.New("pool", 100), new(mempool.Owner)
		reservation := pool.Force(owner, 150)
		brief, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if _, err := pool.Reserve(brief, owner, 1); err == nil {
			t.Fatal("an overdrawn pool took more")
		}
		reservation.Release()
		reservation.Release()
		if pool.TryReserve(owner, 75) == nil || pool.TryReserve(owner, 1) != nil {
			t.Error("the pool is not exactly empty")
		}
	})
}

func TestWhatFitsPassesWhatDoesNot(t *testing.T) {
	inBubble(t, func(ctx context.Context, t *testing.T, clients *sync.WaitGroup) {
		pool, owner, granted := mempool.New("pool", 100), new(mempool.Owner), make(chan int64, 3)
		first, second := pool.Force(owner, 10), pool.Force(owner, 90)
		for _, bytes := range []int64{60, 10, 30} {
			clients.Go(func() {
				if _, err := pool.Reserve(ctx, owner, bytes); err == nil {
					granted <- bytes
				}
			})
			synctest.Wait()
		}
		first.Release()
		if bytes := <-granted; bytes != 10 {
			t.Errorf("memory for 10 bytes went to %d", bytes)
		}
		second.Release()
		if bytes := <-granted + <-granted; bytes != 90 {
			t.Errorf("memory for 90 bytes went to %d", bytes)
		}
	})
}
