package records

import (
	"fmt"
	"time"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/tiering"
)

// readElsewhere takes the place of a partition's records. It names the consumer's preferred read replica.
type readElsewhere struct {
	node   int32
	bounds tiering.Bounds
}

func (e readElsewhere) Error() string { return fmt.Sprintf("read it from node %d", e.node) }

// preferReplica sends a consumer with a rack in another zone to this broker's stand-in there (KIP-392), for the
// partitions that this broker leads. An offset that is out of range is answered here, since clients believe that only
// of a leader.
func (f *fetch) preferReplica(c *api.Call) {
	h := f.handlers
	node, found := h.Brokers.PreferredReplica(h.Member.View(), c.Client)
	if !found {
		return
	}
	now := time.Now()
	for i, wanted := range f.wanted {
		if wanted.partition == nil || f.refusals[i] != nil {
			continue
		}
		_, bounds, err := wanted.partition.Available(f.position(wanted))
		if err == nil && c.Redirects.Allow(wanted.partition.ID(), now) {
			f.refusals[i] = readElsewhere{node, bounds}
		}
	}
}
