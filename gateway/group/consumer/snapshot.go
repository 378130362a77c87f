package consumer

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/assignor"
)

// snapshotVersion is that of the format in docs/format/groups.md.
const snapshotVersion = 1

// Snapshot encodes what another coordinator needs in order to carry on.
func (g *Group) Snapshot() []byte {
	b := kbin.AppendInt8(nil, snapshotVersion)
	b = kbin.AppendInt32(b, g.epoch)
	b = kbin.AppendBool(b, g.outdated)
	b = kbin.AppendCompactString(b, g.assignor)
	b = kbin.AppendInt64(b, int64(g.topicsDigest))
	b = kbin.AppendCompactArrayLen(b, len(g.members))
	for _, m := range g.sortedMembers() {
		for _, s := range m.storedStrings() {
			b = kbin.AppendCompactString(b, *s)
		}
		b = kbin.AppendCompactArrayLen(b, len(m.topicNames))
		for _, name := range m.topicNames {
			b = kbin.AppendCompactString(b, name)
		}
		b = kbin.AppendInt32(b, int32(m.rebalanceTimeout.Milliseconds()))
		b = kbin.AppendInt32(b, m.epoch)
		b = kbin.AppendInt32(b, m.previousEpoch)
		b = appendPartitions(b, m.target, nil)
		b = appendPartitions(b, m.assigned.sorted(), m.assigned)
		b = appendPartitions(b, m.revoking.sorted(), m.revoking)
	}
	return b
}

// storedStrings returns the fields with which a member begins in a snapshot, in order.
func (m *member) storedStrings() [7]*string {
	return [...]*string{&m.MemberID, &m.InstanceID, &m.client.ID, &m.client.Host, &m.rack, &m.pattern, &m.assignor}
}

// appendPartitions writes sorted partitions, topic by topic, each with its epoch or 0.
func appendPartitions(b []byte, partitions []group.Partition, epochs grants) []byte {
	topics := group.ByTopic(partitions)
	b = kbin.AppendCompactArrayLen(b, len(topics))
	for _, t := range topics {
		b = kbin.AppendUuid(b, t.Topic)
		b = kbin.AppendCompactArrayLen(b, len(t.Indexes))
		for _, index := range t.Indexes {
			b = kbin.AppendVarint(b, index)
			b = kbin.AppendVarint(b, epochs[group.Partition{Topic: t.Topic, Index: index}])
		}
	}
	return b
}

func readPartitions(r *kbin.Reader) grants {
	partitions := grants{}
	for range r.CompactArrayLen() {
		topic := r.Uuid()
		for range r.CompactArrayLen() {
			index := r.Varint()
			partitions[group.Partition{Topic: topic, Index: index}] = r.Varint()
		}
	}
	return partitions
}

// Restore rebuilds a group. Every session starts afresh at now.
func Restore(now time.Time, settings group.Settings, snapshot []byte) (*Group, error) {
	r := &kbin.Reader{Src: snapshot}
	if version := r.Int8(); version != snapshotVersion {
		return nil, fmt.Errorf("%w: it has format version %d, and this Varve reads version %d",
			group.ErrBadSnapshot, version, snapshotVersion)
	}
	g := New(settings)
	g.epoch = r.Int32()
	g.outdated = r.Bool()
	g.assignor = r.CompactString()
	g.topicsDigest = uint64(r.Int64())
	for range r.CompactArrayLen() {
		m := readMember(r)
		if g.compile(m.pattern) != nil || (m.assignor != "" && assignor.Named(m.assignor) == nil) {
			return nil, group.ErrBadSnapshot
		}
		g.index(m)
		for _, held := range []grants{m.assigned, m.revoking} {
			for p := range held {
				g.owners[p] = m
			}
		}
	}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, group.ErrBadSnapshot
	}
	g.Resume(now)
	return g, nil
}

func readMember(r *kbin.Reader) *member {
	m := &member{}
	for _, s := range m.storedStrings() {
		*s = r.CompactString()
	}
	for range r.CompactArrayLen() {
		m.topicNames = append(m.topicNames, r.CompactString())
	}
	m.rebalanceTimeout = time.Duration(r.Int32()) * time.Millisecond
	m.epoch, m.previousEpoch = r.Int32(), r.Int32()
	m.target = readPartitions(r).sorted()
	m.assigned = readPartitions(r)
	m.revoking = readPartitions(r)
	return m
}
