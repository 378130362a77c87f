package cluster

import (
	"slices"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// withoutLongerLeases takes out of lapsed the brokers whose own lease is longer
// than this one has been in touch with Postgres. They renew less often, so after
// a restart of Postgres they may not have had their turn yet.
func (m *Member) withoutLongerLeases(lapsed []model.SessionID, inTouch time.Duration) []model.SessionID {
	view := m.View()
	return slices.DeleteFunc(lapsed, func(id model.SessionID) bool {
		b := view.Broker(id)
		return b != nil && b.Settings != nil && b.Settings.Lease > inTouch
	})
}
