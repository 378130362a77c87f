package records

import (
	"context"
	"time"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/quota"
	"github.com/varvelog/varve/metadata/access"
)

// From these versions on, a client pauses by itself for the throttle time in a response (KIP-219). An older client
// takes it for time that has been spent already, so its response must be delayed.
const (
	producePausesSince = 6
	fetchPausesSince   = 8
)

// maxFetchDebt is how far over its quota a client may be and still be given records. Without this bound, it could avoid
// the quota by opening new connections.
const maxFetchDebt = 5 * time.Second

// meter is the quota that applies to one request. The zero value is none.
type meter struct {
	throttle *quota.Throttle
	sharers  access.Entity
	rate     int64
}

func (h *Handlers) meterOf(c *api.Call, key string, throttle *quota.Throttle) meter {
	rate, sharers := h.Member.View().Access.QuotaFor(key, c.User(), c.ClientID)
	return meter{throttle, sharers, rate}
}

// owed returns the pause that is due after that many more bytes.
func (m meter) owed(bytes int) time.Duration {
	if m.rate == 0 {
		return 0
	}
	return m.throttle.Charge(time.Now(), m.sharers, m.rate, bytes)
}

// chargeQuota counts bytes against a quota, and mutes the connection if that is exceeded. It returns the throttle time
// in milliseconds.
func chargeQuota(c *api.Call, m meter, bytes int) int32 {
	pause := m.owed(bytes)
	if pause > 0 {
		c.MutedUntil.Store(new(time.Now().Add(pause)))
	}
	return int32(pause.Milliseconds())
}

// delayAnswer holds back a throttled response for a client that would not pause by itself. The response takes
// responseBytes, which are counted in reserved.
//
// The delay must not keep memory that others wait for. So the answer goes at once if the pool for waiting requests is
// full, or if later requests are behind it. The connection stays muted either way, and that enforces the quota.
func (h *Handlers) delayAnswer(ctx context.Context, c *api.Call, responseBytes int64, reserved *mempool.Reservation) {
	until := c.MutedUntil.Load()
	charge, alone := c.Memory.Oldest()
	if alone && c.Memory.TryResize(charge, h.Pools.Waiting, charge.Bytes()+responseBytes) {
		reserved.Release()
		c.SleepUntil(ctx, until)
	}
}
