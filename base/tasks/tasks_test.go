package tasks

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestStopAfterLetsWorkFinishUntilTheGraceEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewGroup()
		var quickErr, slowErr error
		c.Go(func(ctx context.Context) { time.Sleep(time.Second); quickErr = ctx.Err() })
		c.Go(func(ctx context.Context) { <-ctx.Done(); slowErr = ctx.Err() })
		grace, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		c.StopAfter(grace)
		if quickErr != nil || slowErr == nil {
			t.Errorf("quick work saw %v, and slow work %v", quickErr, slowErr)
		}
		if c.Go(func(context.Context) {}) {
			t.Error("a stopped group took work")
		}
	})
}

func TestStopWaitsForWorkThatRunsInItsCallersGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, finished := NewGroup(), false
		go c.Run(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
			finished = true
		})
		synctest.Wait()
		c.Stop()
		if !finished {
			t.Error("Stop returned before the work did")
		}
		if c.Run(func(context.Context) {}) {
			t.Error("a stopped group took work")
		}
	})
}
