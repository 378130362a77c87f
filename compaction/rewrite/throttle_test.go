package rewrite

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestRewritesTakeAQuarterOfTheTimeWhileTheBrokerIsBusy(t *testing.T) {
	for busy, want := range map[bool]time.Duration{false: time.Second, true: 4 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			p, began := Throttle{Busy: func() bool { return busy }}, time.Now()
			for range 1000 {
				if err := p.Wait(context.Background()); err != nil {
					t.Fatal(err)
				}
				time.Sleep(time.Millisecond)
			}
			if took := time.Since(began); took != want {
				t.Errorf("busy %v: a second of work took %v", busy, took)
			}
		})
	}
}
