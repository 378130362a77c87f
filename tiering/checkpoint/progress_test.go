package checkpoint

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
)

func TestACheckpointHasTimeForAsLongAsItMakesProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var progress Progress
		ctx, stop := progress.While(t.Context(), 10*time.Second)
		defer stop()
		for range 20 {
			time.Sleep(7 * time.Second)
			must.Succeed(t, ctx.Err())
			progress.note()
		}
		stalled := time.Now()
		<-ctx.Done()
		must.Equal(t, "the wait after the last progress", 10*time.Second, time.Since(stalled))
	})
}
