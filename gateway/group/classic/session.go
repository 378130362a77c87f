package classic

import (
	"maps"
	"time"

	"github.com/varvelog/varve/gateway/group"
)

// Heartbeat renews a member's session. In the join phase it also returns group.ErrRebalancing, which tells the member
// to join again.
func (g *Group) Heartbeat(now time.Time, id group.Identity, generation int32) error {
	m, err := g.findCurrent(id, generation)
	if err != nil {
		return err
	}
	m.renew(now)
	if g.state == group.PreparingRebalance {
		return group.ErrRebalancing
	}
	return nil
}

// Leave removes members, in one rebalance, and returns an outcome for each. An instance id alone is enough to name a
// static member.
func (g *Group) Leave(now time.Time, ids []group.Identity) []error {
	errs := make([]error, len(ids))
	leaving := map[*member]bool{}
	for i, id := range ids {
		if _, ok := g.pendingIDs[id.MemberID]; ok {
			delete(g.pendingIDs, id.MemberID)
			continue
		}
		if m := g.static[id.InstanceID]; m != nil && id.MemberID == "" {
			id.MemberID = m.MemberID
		}
		m, err := g.find(id)
		if leaving[m] {
			err = group.ErrUnknownMember
		}
		if errs[i] = err; err == nil {
			leaving[m] = true
		}
	}
	if g.removeIf(func(m *member) bool { return leaving[m] }) {
		g.rebalance(now)
	}
	g.closeJoinPhaseIfReady(now)
	return errs
}

// CheckCommit says whether offsets may be committed. The join phase allows it, as that is when members commit what they
// are about to give up.
func (g *Group) CheckCommit(now time.Time, c group.Committer) error {
	if (c.Generation < 0 && g.state == group.Empty) || (c.Outsider() && c.Transactional) {
		return nil
	}
	m, err := g.findCurrent(c.Identity, c.Generation)
	if err != nil || c.Transactional {
		return err
	}
	if g.state == group.CompletingRebalance {
		return group.ErrRebalancing
	}
	m.renew(now)
	return nil
}

// Expire applies every timeout that is due. A member whose request is parked cannot send heartbeats, so its session
// does not time out.
func (g *Group) Expire(now time.Time) {
	maps.DeleteFunc(g.pendingIDs, func(_ string, deadline time.Time) bool { return group.Due(deadline, now) })
	if group.Due(g.delayUntil, now) {
		g.delayUntil = time.Time{}
	}
	syncOver := g.state != group.PreparingRebalance && group.Due(g.phaseDeadline, now)
	if syncOver {
		g.phaseDeadline = time.Time{}
	}
	if g.removeIf(func(m *member) bool {
		return (syncOver && m.owesSync) || (!m.parked() && group.Due(m.deadline, now))
	}) {
		g.rebalance(now)
	}
	if g.state == group.PreparingRebalance && group.Due(g.phaseDeadline, now) {
		g.closeJoinPhase(now)
	}
	g.closeJoinPhaseIfReady(now)
}

// NextDeadline returns when Expire next has work, or the zero time.
func (g *Group) NextDeadline() time.Time {
	next := group.Earliest(g.phaseDeadline, g.delayUntil)
	for _, deadline := range g.pendingIDs {
		next = group.Earliest(next, deadline)
	}
	for _, m := range g.members {
		if !m.parked() {
			next = group.Earliest(next, m.deadline)
		}
	}
	return next
}

// Resume restarts the timeouts after a time in which members could not reach the group.
func (g *Group) Resume(now time.Time) {
	for _, m := range g.members {
		m.renew(now)
	}
	g.resetPhaseDeadline(now)
}

// Interrupt answers every parked request with err. The members stay in the group and are expected to ask again.
// Newcomers are removed, because they may not know their ids.
func (g *Group) Interrupt(now time.Time, err error) {
	for _, m := range g.members {
		if m.parked() {
			g.refuseParked(m, err)
			m.renew(now)
		}
	}
	g.removeIf(func(m *member) bool { return m.newcomer })
}
