package tiering

import (
	"time"

	"github.com/varvelog/varve/base/metrics"
)

// State describes the partitions that the session leads, from memory.
func (l *Log) State() metrics.LogState {
	state := metrics.LogState{UncheckpointedBytes: l.hot.Pinned().Bytes, Backlog: l.backlog()}
	for _, p := range l.all() {
		p.mu.Lock()
		switch {
		case p.phase == leading:
			state.Serving++
			if p.untiered > 0 {
				state.UncheckpointedAge = max(state.UncheckpointedAge, time.Since(p.untieredSince))
			}
		case p.phase == loading && p.failedToLoad():
			state.Stopped++
		case p.phase == loading:
			state.Loading++
		}
		p.mu.Unlock()
	}
	return state
}

// failedToLoad is for a partition that is still loading.
func (p *Partition) failedToLoad() bool {
	select {
	case <-p.settled:
		return true
	default:
		return false
	}
}
