package consumer

import (
	"time"

	"github.com/varvelog/varve/gateway/group"
)

// CheckCommit says whether offsets may be committed for the partitions. An older member epoch is accepted for
// partitions that the member has owned since that epoch (KIP-1251), so a commit does not fail just because a heartbeat
// overtook it.
func (g *Group) CheckCommit(c group.Committer, partitions []group.Partition) error {
	if (c.Generation < 0 && len(g.members) == 0) || (c.Outsider() && c.Transactional) {
		return nil
	}
	m := g.members[c.MemberID]
	switch {
	case m == nil:
		return group.ErrUnknownMember
	case c.PredatesEpochs && !c.Transactional:
		return group.ErrNeedsEpochs
	case c.Generation == m.epoch:
		return nil
	case c.Generation > m.epoch:
		return group.ErrStaleEpoch
	}
	for _, p := range partitions {
		since, ok := m.assigned[p]
		if !ok {
			since, ok = m.revoking[p]
		}
		if !ok || c.Generation < since {
			return group.ErrStaleEpoch
		}
	}
	return nil
}

// CheckFetch says whether a member may read the group's offsets.
func (g *Group) CheckFetch(memberID string, epoch int32) error {
	m := g.members[memberID]
	if m == nil {
		return group.ErrUnknownMember
	}
	if epoch != m.epoch {
		return group.ErrStaleEpoch
	}
	return nil
}

// Leave removes members at an administrator's request, and returns an outcome for each. An instance id alone is enough
// to name a static member.
func (g *Group) Leave(_ time.Time, ids []group.Identity) []error {
	errs := make([]error, len(ids))
	for i, id := range ids {
		if m := g.static[id.InstanceID]; m != nil && id.MemberID == "" {
			id.MemberID = m.MemberID
		}
		m, err := g.find(id)
		if errs[i] = err; err == nil {
			g.remove(m)
		}
	}
	return errs
}

// Expire removes the members whose session has timed out, and those that have not given up a revoked partition within
// their rebalance timeout.
func (g *Group) Expire(now time.Time) {
	for _, m := range g.members {
		if group.Due(m.deadline, now) || group.Due(m.revokeDeadline, now) {
			g.remove(m)
		}
	}
}

// NextDeadline returns when Expire next has work, or the zero time.
func (g *Group) NextDeadline() time.Time {
	var next time.Time
	for _, m := range g.members {
		next = group.Earliest(next, group.Earliest(m.deadline, m.revokeDeadline))
	}
	return next
}

// Resume restarts the timeouts after a time in which members could not reach the group.
func (g *Group) Resume(now time.Time) {
	for _, m := range g.members {
		m.deadline = now.Add(g.settings.SessionTimeout)
		if len(m.revoking) > 0 {
			m.revokeDeadline = now.Add(m.rebalanceTimeout)
		}
	}
}
