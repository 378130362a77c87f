package classic

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/varvelog/varve/gateway/group"
)

// snapshotVersion is that of the format in docs/format/groups.md.
const snapshotVersion = 1

// Snapshot encodes what another coordinator needs in order to carry on. Newcomers are left out: they may not know their
// ids, so a rebalance would wait for them in vain.
func (g *Group) Snapshot() []byte {
	members := slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return m.newcomer })
	b := kbin.AppendInt8(nil, snapshotVersion)
	b = kbin.AppendCompactString(b, string(g.state))
	b = kbin.AppendInt32(b, g.generation)
	b = kbin.AppendCompactString(b, g.protocolType)
	b = kbin.AppendCompactString(b, g.protocol)
	b = kbin.AppendCompactArrayLen(b, len(members))
	for _, m := range members {
		for _, s := range []string{m.MemberID, m.InstanceID, m.client.ID, m.client.Host} {
			b = kbin.AppendCompactString(b, s)
		}
		b = kbin.AppendBool(b, m == g.leader)
		b = kbin.AppendInt32(b, int32(m.sessionTimeout.Milliseconds()))
		b = kbin.AppendInt32(b, int32(m.rebalanceTimeout.Milliseconds()))
		b = kbin.AppendCompactArrayLen(b, len(m.protocols))
		for _, p := range m.protocols {
			b = kbin.AppendCompactString(b, p.Name)
			b = kbin.AppendCompactBytes(b, p.Metadata)
		}
		b = kbin.AppendCompactBytes(b, m.assignment)
	}
	return b
}

// Restore rebuilds a group, which goes on referring to the bytes of snapshot. Every session starts afresh at now.
func Restore(now time.Time, settings group.Settings, snapshot []byte) (*Group, error) {
	r := kbin.Reader{Src: snapshot}
	if version := r.Int8(); version != snapshotVersion {
		return nil, fmt.Errorf("%w: it has format version %d, and this Varve reads version %d",
			group.ErrBadSnapshot, version, snapshotVersion)
	}
	g := New(settings)
	g.state = group.State(r.CompactString())
	g.generation = r.Int32()
	g.protocolType = r.CompactString()
	g.protocol = r.CompactString()
	for range r.CompactArrayLen() {
		m := &member{owesSync: g.state == group.CompletingRebalance}
		m.MemberID, m.InstanceID = r.CompactString(), r.CompactString()
		m.client = group.Client{ID: r.CompactString(), Host: r.CompactString()}
		if r.Bool() {
			g.leader = m
		}
		m.sessionTimeout = time.Duration(r.Int32()) * time.Millisecond
		m.rebalanceTimeout = time.Duration(r.Int32()) * time.Millisecond
		for range r.CompactArrayLen() {
			m.protocols = append(m.protocols, Protocol{Name: r.CompactString(), Metadata: r.CompactBytes()})
		}
		m.assignment = r.CompactBytes()
		g.add(m)
	}
	if !r.Ok() || len(r.Src) > 0 || !g.valid() {
		return nil, group.ErrBadSnapshot
	}
	g.Resume(now)
	return g, nil
}

// valid reports whether a restored group is in a state that the rules could have produced.
func (g *Group) valid() bool {
	if len(g.byID) != len(g.members) ||
		(len(g.members) > 0 && !slices.ContainsFunc(g.members[0].protocols, g.shared)) {
		return false
	}
	switch g.state {
	case group.Empty:
		return len(g.members) == 0
	case group.PreparingRebalance:
		return true
	case group.CompletingRebalance, group.Stable:
		return g.leader != nil
	default:
		return false
	}
}
