package api_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/model"
)

func TestARelayedBatchTakesItsTurnBehindARequestThatWasPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, old, next := t.Context(), model.SessionID{1}, model.SessionID{2}
		stayed, moved := model.Leadership{ID: 1, Leader: old}, model.Leadership{ID: 2, Leader: next}
		var p api.PassedOn
		p.RequestStarted()
		p.Add(old, []int64{stayed.ID, moved.ID}, true)
		must.Equal(t, "a request that could not be passed on is relayed", false, p.AwaitTurn(ctx, stayed))

		p.RequestStarted()
		must.Equal(t, "another partition is relayed", true, p.AwaitTurn(ctx, model.Leadership{ID: 3, Leader: old}))
		ended, cancel := context.WithCancel(ctx)
		cancel()
		must.Equal(t, "a batch that has timed out is relayed", false, p.AwaitTurn(ended, stayed))
		turn := make(chan bool, 1)
		go func() { turn <- p.AwaitTurn(ctx, stayed) }()
		synctest.Wait()
		must.Equal(t, "the batches that have not waited", 0, len(turn))
		p.RequestFinished()
		must.Equal(t, "the batch is relayed after the answer", true, <-turn)
		must.Equal(t, "its request's batch for a partition that has moved is", false, p.AwaitTurn(ctx, moved))

		p.RequestStarted()
		must.Equal(t, "a later request's is", true, p.AwaitTurn(ctx, moved))
		p.Add(next, []int64{moved.ID}, false)
		p.RequestStarted()
		must.Equal(t, "a batch behind one with acks=0 is", false, p.AwaitTurn(ctx, moved))
	})
}
