package consumer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/assignor"
)

// Heartbeat is a member's only request. Fields that are nil, and a negative RebalanceTimeout, mean "as before".
type Heartbeat struct {
	group.Identity
	Epoch            int32
	Client           group.Client
	Rack             *string
	RebalanceTimeout time.Duration
	TopicNames       []string
	Pattern          *string
	Assignor         *string
	Owned            []group.Partition
}

// Result answers a heartbeat.
type Result struct {
	Epoch    int32
	Interval time.Duration
	// Assignment is sorted, or nil if the member already knows it.
	Assignment []group.Partition
}

// Validate makes the checks that need no group.
func (h Heartbeat) Validate() error {
	invalid := func(why string) error { return fmt.Errorf("%w: %s", group.ErrInvalidRequest, why) }
	switch joining := h.Epoch == JoinEpoch; {
	case h.MemberID == "":
		return invalid("the member id is empty")
	case h.Epoch < PauseEpoch:
		return invalid("the member epoch is below -2")
	case h.Epoch == PauseEpoch && h.InstanceID == "":
		return invalid("only a static member can leave with epoch -2")
	case joining && h.RebalanceTimeout < 0:
		return invalid("a joining member must give its rebalance timeout")
	case joining && (h.Owned == nil || len(h.Owned) > 0):
		return invalid("a joining member must give an empty list of partitions")
	case joining && h.TopicNames == nil && h.Pattern == nil:
		return invalid("a joining member must give topic names or a pattern")
	case h.Assignor != nil && assignor.Named(*h.Assignor) == nil:
		return fmt.Errorf("%w: %.100q; there are uniform and range", group.ErrUnknownAssignor, *h.Assignor)
	}
	return nil
}

// complete reports whether the request leaves nothing out, as after an error or a lost reply.
func (h Heartbeat) complete() bool {
	return h.RebalanceTimeout >= 0 && (h.TopicNames != nil || h.Pattern != nil) && h.Owned != nil
}

// Heartbeat joins, renews, reconciles or removes a member, given the topics that exist.
func (g *Group) Heartbeat(now time.Time, topicSet *TopicSet, h Heartbeat) (Result, error) {
	if err := h.Validate(); err != nil {
		return Result{}, err
	}
	if h.Epoch < JoinEpoch {
		return Result{Epoch: h.Epoch}, g.leave(now, h)
	}
	m, err := g.identify(h)
	if err != nil {
		return Result{}, err
	}
	if err := g.updateProfile(m, h); err != nil {
		return Result{}, err
	}
	missedAnswer := h.Epoch != m.epoch
	m.deadline = now.Add(g.settings.SessionTimeout)
	g.retarget(topicSet)
	changed := g.reconcile(now, m, h)

	result := Result{Epoch: m.epoch, Interval: g.settings.HeartbeatInterval}
	if !g.reconciled(m) {
		result.Interval = g.settings.ReconcileInterval
	}
	if changed || h.complete() || missedAnswer {
		result.Assignment = append([]group.Partition{}, m.assigned.sorted()...)
	}
	return result, nil
}

// identify returns the member that sent the heartbeat. A new member is returned without being added to the group.
func (g *Group) identify(h Heartbeat) (*member, error) {
	if h.Epoch == JoinEpoch {
		return g.identifyJoiner(h.Identity)
	}
	m, err := g.find(h.Identity)
	if err != nil || h.Epoch == m.epoch {
		return m, err
	}
	unassigned := func(p group.Partition) bool { _, ok := m.assigned[p]; return !ok }
	if m.epoch == PauseEpoch || h.Epoch != m.previousEpoch ||
		h.Owned == nil || slices.ContainsFunc(h.Owned, unassigned) {
		return nil, fmt.Errorf("%w: its epoch is %d, not %d", group.ErrFencedEpoch, m.epoch, h.Epoch)
	}
	return m, nil
}

func (g *Group) identifyJoiner(id group.Identity) (*member, error) {
	known, static := g.members[id.MemberID], g.static[id.InstanceID]
	switch {
	case static != nil && static != known && (static.epoch != PauseEpoch || known != nil):
		return nil, group.ErrUnreleasedInstance
	case static != nil:
		return static, nil
	case known != nil:
		return known, nil
	case len(g.members) >= group.MaxMembers:
		return nil, fmt.Errorf("%w: it has %d members", group.ErrFull, group.MaxMembers)
	}
	return &member{assigned: grants{}, revoking: grants{}}, nil
}

// updateProfile applies what the heartbeat says about its member, and admits a new one.
func (g *Group) updateProfile(m *member, h Heartbeat) error {
	next := m.with(h)
	admitted := m.MemberID != ""
	retarget := !admitted || next.pattern != m.pattern || next.assignor != m.assignor ||
		!slices.Equal(next.topicNames, m.topicNames)
	if !retarget && next.Identity == m.Identity && next.client == m.client && next.rack == m.rack &&
		next.rebalanceTimeout == m.rebalanceTimeout {
		return nil
	}
	longName := func(name string) bool { return len(name) > group.MaxNameBytes }
	if longName(next.MemberID) || longName(next.InstanceID) || longName(next.rack) ||
		slices.ContainsFunc(next.topicNames, longName) {
		return fmt.Errorf("%w: a name is longer than %d bytes", group.ErrTooLarge, group.MaxNameBytes)
	}
	size := next.bytes()
	if size > group.MaxMemberBytes {
		return fmt.Errorf("%w: %d bytes, limit %d", group.ErrTooLarge, size, group.MaxMemberBytes)
	}
	if g.bytes-m.bytes()+size > group.MaxGroupBytes {
		return fmt.Errorf("%w: its subscriptions would pass %d bytes", group.ErrFull, group.MaxGroupBytes)
	}
	if err := g.compile(next.pattern); err != nil {
		return err
	}
	if admitted {
		g.unindex(m)
	}
	m.profile = next
	g.index(m)
	g.outdated = g.outdated || retarget
	g.revision++
	return nil
}

func (p *profile) with(h Heartbeat) profile {
	next := *p
	if h.Epoch == JoinEpoch {
		next = profile{} // A join does not inherit the fields that it leaves out.
	}
	next.Identity = group.Identity{MemberID: h.MemberID, InstanceID: cmp.Or(h.InstanceID, p.InstanceID)}
	next.client = h.Client
	next.rack = *cmp.Or(h.Rack, &next.rack)
	next.pattern = *cmp.Or(h.Pattern, &next.pattern)
	next.assignor = *cmp.Or(h.Assignor, &next.assignor)
	if h.RebalanceTimeout >= 0 {
		next.rebalanceTimeout = h.RebalanceTimeout
	}
	if h.TopicNames != nil {
		next.topicNames = slices.Compact(slices.Sorted(slices.Values(h.TopicNames)))
	}
	return next
}

// reconcile takes the member as far toward its target as is safe, and reports whether its assignment changed. The
// member stays at its epoch for as long as it has partitions to give up.
func (g *Group) reconcile(now time.Time, m *member, h Heartbeat) (changed bool) {
	if g.reconciled(m) {
		return false
	}
	stillRevoking := func() bool {
		return len(m.revoking) > 0 && (h.Owned == nil || slices.ContainsFunc(h.Owned, func(p group.Partition) bool {
			_, ok := m.revoking[p]
			return ok
		}))
	}
	if stillRevoking() {
		return false
	}
	before := m.epoch
	released := len(m.revoking) > 0
	g.release(m.revoking)
	m.revokeDeadline = time.Time{}
	for p, epoch := range m.assigned {
		if _, ok := slices.BinarySearchFunc(m.target, p, group.Partition.Compare); !ok {
			m.revoking[p] = epoch
			delete(m.assigned, p)
			changed = true
		}
	}
	if stillRevoking() {
		m.revokeDeadline = now.Add(m.rebalanceTimeout)
	} else {
		g.release(m.revoking)
		changed = g.advance(m, h.Epoch) || changed
	}
	if changed || released || m.epoch != before {
		g.revision++
	}
	return changed
}

// advance moves the member to the group's epoch, and assigns it those partitions of its target that nobody owns.
func (g *Group) advance(m *member, knownEpoch int32) (granted bool) {
	if m.epoch != g.epoch {
		m.previousEpoch, m.epoch = knownEpoch, g.epoch
	}
	for _, p := range m.target {
		if g.owners[p] == nil {
			g.owners[p] = m
			m.assigned[p] = m.epoch
			granted = true
		}
	}
	return granted
}

func (g *Group) leave(now time.Time, h Heartbeat) error {
	m, err := g.find(h.Identity)
	if err != nil {
		return err
	}
	if h.Epoch == LeaveEpoch {
		g.remove(m)
		return nil
	}
	g.release(m.revoking)
	m.epoch, m.revokeDeadline = PauseEpoch, time.Time{}
	m.deadline = now.Add(g.settings.SessionTimeout)
	g.revision++
	return nil
}

// Bytes returns about the most that the heartbeat can add to Group.Bytes, apart from partitions. That is 0 unless it
// gives a subscription.
func (h Heartbeat) Bytes() int64 {
	if h.Epoch < JoinEpoch || h.TopicNames == nil && h.Pattern == nil {
		return 0
	}
	said := profile{Identity: h.Identity, client: h.Client, topicNames: h.TopicNames}
	if h.Pattern != nil {
		said.pattern = *h.Pattern
	}
	return int64(said.bytes() + group.MemberOverheadBytes)
}
