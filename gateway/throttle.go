package gateway

import (
	"context"
	"strings"
	"time"

	"github.com/varvelog/varve/gateway/limit"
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

// sitOut returns when the connection is no longer muted, or need not be. until is nil if it never was.
func (s *Server) sitOut(ctx context.Context, c *client, until *time.Time) {
	if until == nil || !time.Now().Before(*until) {
		return
	}
	timer := time.NewTimer(time.Until(*until))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.hungUp:
	case <-s.draining.Done():
	case <-ctx.Done():
	}
}

// delayAnswer holds back a throttled response for a client that would not pause by itself. The response takes
// responseBytes, in room that reserved holds.
//
// The delay must not keep memory that others wait for. So the answer goes at once if there is no room to wait in, or
// if later requests are behind it. The connection stays muted either way, and that is what keeps the quota.
func (s *Server) delayAnswer(ctx context.Context, c *call, responseBytes int64, reserved *limit.Hold) {
	until := c.mutedUntil.Load()
	charged, alone := c.backlog.oldest()
	if alone && c.backlog.tryResize(charged, s.rooms.waiting, &c.tenant, charged.bytes+responseBytes) {
		reserved.Release()
		s.sitOut(ctx, c.client, until)
	}
}
