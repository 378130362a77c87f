package transactions

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestRequestsThatArriveDuringAStatementShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		b := newBatcher(func(_ context.Context, requests []int) ([]int, error) {
			sizes = append(sizes, len(requests))
			time.Sleep(time.Second)
			return requests, nil
		})
		go b.run(t.Context())
		var callers sync.WaitGroup
		for i := range maxBatchRequests + 5 {
			callers.Go(func() {
				if got, err := b.do(t.Context(), i, 1); got != i || err != nil {
					t.Errorf("request %d got %d, %v", i, got, err)
				}
			})
			synctest.Wait()
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := b.do(impatient, -1, 1); err == nil {
			t.Error("a request that was given up succeeded")
		}
		callers.Wait()
		if want := []int{1, maxBatchRequests, 4}; !slices.Equal(sizes, want) {
			t.Errorf("the statements had %v requests, want %v", sizes, want)
		}
	})
}

func TestOnlyAPollThatStaysSlowRests(t *testing.T) {
	for name, c := range map[string]struct {
		took func(poll int) time.Duration
		want int
	}{
		"quick":      {func(int) time.Duration { return 0 }, 239},
		"slow":       {func(int) time.Duration { return 40 * time.Millisecond }, 32},
		"very slow":  {func(int) time.Duration { return time.Second }, 13},
		"slow twice": {func(poll int) time.Duration { return time.Duration(min(1, 2/poll)) * time.Second }, 231},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute-time.Millisecond)
			defer cancel()
			polls := 0
			new(Coordinator).repeat(ctx, pollInterval, nil, func(context.Context) error {
				polls++
				time.Sleep(c.took(polls))
				return nil
			})
			if polls != c.want {
				t.Errorf("a poll that is %s ran %d times in a minute, want %d", name, polls, c.want)
			}
		})
	}
}
