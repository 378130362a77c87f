package cluster

import (
	"context"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// ChangeAccess changes users or ACLs, and returns once the view shows it. Other
// brokers follow within a poll.
func (a *Admin) ChangeAccess(ctx context.Context, decide func(*access.Policy) model.AccessChange) error {
	if err := a.access.Change(ctx, decide); err != nil {
		return err
	}
	_, err := a.member.Refresh(ctx)
	return err
}

// followAccess gives next the users and ACLs of that version, or of a later one.
func (m *Member) followAccess(ctx context.Context, old, next *View, version int64) error {
	if next.Access, next.accessVersion = old.Access, version; version == old.accessVersion {
		return nil
	}
	state, err := m.access.Read(ctx)
	next.Access = access.NewPolicy(state)
	return err
}
