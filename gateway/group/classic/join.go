package classic

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/gateway/group"
)

// maxIDPrefixBytes keeps a member id within a Kafka string whatever the client id is.
const maxIDPrefixBytes = 255

// JoinRequest asks to be a member of the next generation.
type JoinRequest struct {
	group.Identity
	Client           group.Client
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration
	ProtocolType     string
	Protocols        []Protocol
	// Nonce is a fresh random string, from which a new member's id is made.
	Nonce string
	// ConfirmsID means that the client expects ErrMemberIDRequired (KIP-394).
	ConfirmsID bool
	// CanSkipAssignment means that the client understands SkipAssignment (KIP-814).
	CanSkipAssignment bool
}

// JoinResult describes a generation to one member. With ErrMemberIDRequired only MemberID is set.
type JoinResult struct {
	MemberID       string
	Generation     int32
	ProtocolType   string
	Protocol       string
	Leader         string
	SkipAssignment bool
	Members        []Member // for the leader alone
}

// Join admits a member, or takes a known one into the next generation.
func (g *Group) Join(now time.Time, ticket Ticket, req JoinRequest) {
	if err := g.join(now, ticket, req); err != nil {
		g.replies = append(g.replies, Reply{Ticket: ticket, Err: err})
	}
}

func (g *Group) join(now time.Time, ticket Ticket, req JoinRequest) error {
	if req.SessionTimeout < g.settings.MinSessionTimeout || req.SessionTimeout > g.settings.MaxSessionTimeout {
		return group.ErrSessionTimeout
	}
	if len(req.Protocols) > group.MaxProtocols {
		return fmt.Errorf("%w: more than %d protocols", group.ErrTooLarge, group.MaxProtocols)
	}
	longName := func(p Protocol) bool { return len(p.Name) > group.MaxNameBytes }
	if max(len(req.InstanceID), len(req.ProtocolType)) > group.MaxNameBytes ||
		slices.ContainsFunc(req.Protocols, longName) {
		return fmt.Errorf("%w: a name is longer than %d bytes", group.ErrTooLarge, group.MaxNameBytes)
	}
	req.Protocols = distinctCopy(req.Protocols)
	if !g.supports(req) {
		return group.ErrInconsistentProtocol
	}
	if req.MemberID == "" {
		return g.joinWithoutID(now, ticket, req)
	}
	if _, ok := g.pendingIDs[req.MemberID]; ok && req.InstanceID == "" {
		return g.admit(now, ticket, req)
	}
	m, err := g.find(req.Identity)
	if err != nil {
		return err
	}
	req.InstanceID = m.InstanceID
	if err := g.checkSize(m, req); err != nil {
		return err
	}
	// A leader rejoins a stable group when it sees that the assignment is out of date. Any other repeat means that a
	// reply was lost.
	repeat := g.state == group.CompletingRebalance || (g.state == group.Stable && m != g.leader)
	if repeat && slices.EqualFunc(m.protocols, req.Protocols, equalProtocols) {
		m.renew(now)
		g.replies = append(g.replies, Reply{Ticket: ticket, Join: g.joinResult(m)})
		return nil
	}
	g.refuseParked(m, group.ErrRebalancing)
	g.update(m, req)
	m.joining = ticket
	g.rebalance(now)
	return nil
}

func (g *Group) joinWithoutID(now time.Time, ticket Ticket, req JoinRequest) error {
	prefix := cmp.Or(req.InstanceID, req.Client.ID)
	if len(prefix) > maxIDPrefixBytes {
		prefix = "member"
	}
	req.MemberID = prefix + "-" + req.Nonce
	if m := g.static[req.InstanceID]; m != nil {
		return g.replaceStatic(now, ticket, m, req)
	}
	if len(g.members)+len(g.pendingIDs) >= group.MaxMembers {
		return group.ErrFull
	}
	if req.InstanceID != "" || !req.ConfirmsID {
		return g.admit(now, ticket, req)
	}
	if err := g.checkSize(nil, req); err != nil {
		return err
	}
	g.pendingIDs[req.MemberID] = now.Add(req.SessionTimeout)
	result := JoinResult{MemberID: req.MemberID}
	g.replies = append(g.replies, Reply{Ticket: ticket, Err: group.ErrMemberIDRequired, Join: result})
	return nil
}

func (g *Group) admit(now time.Time, ticket Ticket, req JoinRequest) error {
	if err := g.checkSize(nil, req); err != nil {
		return err
	}
	delete(g.pendingIDs, req.MemberID)
	m := &member{newcomer: true, joining: ticket}
	m.setFrom(req)
	g.add(m)
	g.protocolType = req.ProtocolType
	if g.settings.InitialDelay > 0 && (g.state == group.Empty || !g.delayUntil.IsZero()) {
		g.delayUntil = now.Add(g.settings.InitialDelay)
	}
	g.rebalance(now)
	return nil
}

// replaceStatic lets a restarted static member take over from its earlier self, under a new member id. A stable group
// needs no rebalance for that. In the sync phase the leader may be assigning to the old id, so the group rebalances
// again.
func (g *Group) replaceStatic(now time.Time, ticket Ticket, m *member, req JoinRequest) error {
	if err := g.checkSize(m, req); err != nil {
		return err
	}
	oldID := m.MemberID
	g.refuseParked(m, group.ErrFencedInstance)
	g.update(m, req)
	g.revision++
	if g.state != group.Stable || g.electProtocol() != g.protocol {
		m.joining = ticket
		g.rebalance(now)
		return nil
	}
	m.renew(now)
	result := g.joinResult(m)
	if m == g.leader {
		if req.CanSkipAssignment {
			result.SkipAssignment = true
		} else {
			// An older client is not told that it leads, or it would compute assignments that are ignored.
			result.Leader, result.Members = oldID, nil
		}
	}
	g.replies = append(g.replies, Reply{Ticket: ticket, Join: result})
	return nil
}

func (m *member) setFrom(req JoinRequest) {
	m.Identity = req.Identity
	m.client = req.Client
	m.protocols = req.Protocols
	m.sessionTimeout = req.SessionTimeout
	m.rebalanceTimeout = max(req.RebalanceTimeout, 0)
}

func (g *Group) update(m *member, req JoinRequest) {
	g.unindex(m)
	m.setFrom(req)
	g.index(m)
}

// checkSize tests the byte limits for req taking the place of old, which may be nil.
func (g *Group) checkSize(old *member, req JoinRequest) error {
	size := memberBytes(req.Identity, req.Client, req.Protocols)
	if size > group.MaxMemberBytes {
		return fmt.Errorf("%w: %d bytes, limit %d", group.ErrTooLarge, size, group.MaxMemberBytes)
	}
	if old != nil {
		size -= memberBytes(old.Identity, old.client, old.protocols)
	}
	if g.bytes+size > group.MaxGroupBytes {
		return group.ErrFull
	}
	return nil
}

// supports reports whether the request offers a protocol that every member offers.
func (g *Group) supports(req JoinRequest) bool {
	if req.ProtocolType == "" || (len(g.members) > 0 && req.ProtocolType != g.protocolType) {
		return false
	}
	return slices.ContainsFunc(req.Protocols, g.shared)
}

func (g *Group) shared(p Protocol) bool { return g.offers[p.Name] == len(g.members) }

func equalProtocols(a, b Protocol) bool {
	return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
}

// distinctCopy keeps the first protocol of each name, detached from the request's buffer.
func distinctCopy(protocols []Protocol) []Protocol {
	var kept []Protocol
	for _, p := range protocols {
		if !slices.ContainsFunc(kept, func(k Protocol) bool { return k.Name == p.Name }) {
			kept = append(kept, Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		}
	}
	return kept
}

func (g *Group) joinResult(m *member) JoinResult {
	result := JoinResult{
		MemberID:     m.MemberID,
		Generation:   g.generation,
		ProtocolType: g.protocolType,
		Protocol:     g.protocol,
		Leader:       g.leader.MemberID,
	}
	if m == g.leader {
		result.Members = g.describeMembers(true)
	}
	return result
}

// Bytes returns about the most that the request can add to Group.Bytes.
func (r JoinRequest) Bytes() int64 {
	return int64(memberBytes(r.Identity, r.Client, r.Protocols) + group.MemberOverheadBytes)
}
