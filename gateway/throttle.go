package gateway

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/quota"
	"github.com/varvelog/varve/metadata/access"
)

// From these versions a client pauses by itself for the time that it is told
// (KIP-219). An older one takes it for time that has been spent already.
const (
	producePausesSince = 6
	fetchPausesSince   = 8
)

// maxFetchDebt is how far behind a quota may be and still be given records, so
// that new connections are no way around it.
const maxFetchDebt = 5 * time.Second

// meter is the quota that applies to one request. The zero value is none.
type meter struct {
	throttle *quota.Throttle
	sharers  access.Entity
	rate     int64
}

func (s *Server) meterOf(c *call, key string, throttle *quota.Throttle) meter {
	rate, sharers := s.policy().QuotaFor(key, strings.TrimPrefix(c.principal, "User:"), c.clientID)
	return meter{throttle, sharers, rate}
}

// owed returns the pause that is due after that many more bytes.
func (m meter) owed(bytes int) time.Duration {
	if m.rate == 0 {
		return 0
	}
	return m.throttle.Charge(time.Now(), m.sharers, m.rate, bytes)
}

// charge mutes the connection for as long as its quota asks, and returns that in milliseconds.
func (c *client) charge(m meter, bytes int) int32 {
	pause := m.owed(bytes)
	if pause > 0 {
		c.mutedUntil.Store(new(time.Now().Add(pause)))
	}
	return int32(pause.Milliseconds())
}

// sitOut returns when the connection is no longer muted, or need not be.
func (s *Server) sitOut(ctx context.Context, c *client) {
	until := c.mutedUntil.Load()
	if until == nil || !time.Now().Before(*until) {
		return
	}
	timer := time.NewTimer(time.Until(*until))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.hungUp:
	case <-s.draining:
	case <-ctx.Done():
	}
}

// delayAnswer holds back a throttled response for a client that would not pause by itself.
func (s *Server) delayAnswer(ctx context.Context, c *client, req kmsg.Request, pausesSince int16, throttleMillis int32) {
	if throttleMillis > 0 && req.GetVersion() < pausesSince {
		c.tenant.Parked.Restart()
		defer c.tenant.Parked.Stop()
		s.sitOut(ctx, c)
	}
}
