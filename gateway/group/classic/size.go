package classic

import "github.com/varvelog/varve/gateway/group"

// Bytes returns about how much memory the group's members take.
func (g *Group) Bytes() int64 {
	n := g.bytes + len(g.protocolType) + (len(g.members)+len(g.promised))*group.MemberOverheadBytes
	for _, m := range g.members {
		n += len(m.assignment)
	}
	return int64(n)
}

// Bytes returns at most about how much the request adds to its group.
func (r JoinRequest) Bytes() int64 {
	return int64(memberBytes(r.Identity, r.Client, r.Protocols) + group.MemberOverheadBytes)
}

// Bytes returns at most how much the request adds to its group.
func (r SyncRequest) Bytes() (n int64) {
	for _, assignment := range r.Assignments {
		n += int64(len(assignment))
	}
	return n
}
