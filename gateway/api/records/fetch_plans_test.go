package records_test

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"sync"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/api/records"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/plans"
)

// Race: two brokers each fill their memory for fetches with consumers of the other, and then neither can answer.
func TestRaceALeadersOwnFetchesWaitForTheBrokerThatAsksIt(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), must.Timeout)
	defer cancel()
	pools := mempool.NewPools()
	for _, pool := range []*mempool.Pool{pools.Fetches.Small, pools.Fetches.Large} {
		must.Get(pool.Reserve(ctx, new(mempool.Owner), math.MaxInt64))(t)
	}
	handlers := records.New(records.Config{Pools: pools})
	for _, size := range []uint32{1000, 100_000} {
		// The body is malformed, so the leader needs nothing but memory to deal with it.
		request := append(binary.BigEndian.AppendUint32([]byte{byte(plans.KindRequest)}, size), make([]byte, size)...)
		asker, leader := net.Pipe()
		var writer sync.WaitGroup
		writer.Go(func() { _, _ = asker.Write(request) })
		err := handlers.ServePlans(ctx, leader, new(api.Client), nil)
		_ = leader.Close()
		writer.Wait()
		if !errors.Is(err, plans.ErrMalformed) {
			t.Errorf("a request of %d bytes was not read: %v", size, err)
		}
	}
}
