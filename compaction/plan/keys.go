package plan

import (
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

const (
	// minMarkerLife is the least time for which an abort outlives its records, whatever the topic says. A fetch may
	// read a hot copy of batches and only then ask which were aborted, and this is longer than a fetch can take.
	minMarkerLife = minute
	// Passes within one eighth of delete.retention.ms share a model.Cleaning, which bounds the rows of a partition.
	cleaningSlices = 8
)

// Pass is one pass of key compaction over the log from its start to End.
type Pass struct {
	// The keys from Dirty to End supersede earlier records.
	Dirty, End int64
	// Tombstones, and markers without records, go if they lie below RemoveBelow.
	RemoveBelow int64
	// waiting are the cleanings that this pass does not finish.
	waiting    []model.Cleaning
	now, slice int64
}

// nextPass returns the pass that is due, or nil. One is due if enough of the log is dirty, if dirty records have waited
// for max.compaction.lag.ms, or if tombstones or markers that an earlier pass left may now go.
func nextPass(state model.CompactionState, segments []Segment, c *clock) *Pass {
	config := state.Config
	if !config.Compact || state.Importing {
		return nil
	}
	from := max(state.CleanEnd, state.LogStart)
	p := &Pass{Dirty: from, End: from, RemoveBelow: state.CleanEnd, waiting: state.Cleanings, now: state.Now}
	p.slice = max(config.DeleteRetentionMs/cleaningSlices, 1)
	for len(p.waiting) > 0 {
		life := config.DeleteRetentionMs
		if p.waiting[0].Markers {
			life = max(life, minMarkerLife)
		}
		if !c.passed(p.waiting[0].At, life) {
			p.RemoveBelow = p.waiting[0].From
			break
		}
		p.waiting = p.waiting[1:]
	}

	var clean, dirty int64
	due := len(p.waiting) < len(state.Cleanings)
	for _, s := range segments {
		if s.End > p.Dirty &&
			(s.End > state.StableEnd || s.Postponed || !c.passed(s.WrittenAt, config.MinCompactionLagMs)) {
			break
		}
		switch {
		case s.Postponed:
			return nil
		case s.End <= p.Dirty:
			clean += s.Size
		default:
			dirty, p.End = dirty+s.Size, s.End
			// A pass that ran out of memory within a segment goes on at once.
			unfinished := s.Base < state.CleanEnd && state.LogStart < state.CleanEnd
			due = due || unfinished || c.passed(s.FirstWrittenAt, config.MaxCompactionLagMs)
		}
	}
	if due || p.End > p.Dirty && float64(dirty) >= config.MinCleanableDirtyRatio*float64(clean+dirty) {
		return p
	}
	return nil
}

// Cleanings returns the partition's cleanings once the pass is over, given whether it left tombstones or markers for a
// later pass. A time of 0 stands for the end of this pass.
func (p *Pass) Cleanings(tombstones, markers bool) []model.Cleaning {
	cleanings := slices.Clone(p.waiting)
	if !tombstones && !markers {
		return cleanings
	}
	if n := len(cleanings); n > 0 && (cleanings[n-1].From == p.Dirty || cleanings[n-1].At/p.slice == p.now/p.slice) {
		cleanings[n-1].At, cleanings[n-1].Markers = 0, cleanings[n-1].Markers || markers
		return cleanings
	}
	return append(cleanings, model.Cleaning{From: p.Dirty, Markers: markers})
}
