package plan

import (
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

const (
	// A fetch may read a hot copy of batches and then ask which were aborted. An abort
	// outlives its records by longer than a fetch can take, whatever the topic says.
	minMarkerLife = minute
	// Passes within this part of delete.retention.ms share a cleaning.
	cleaningSlices = 8
)

// Pass is one pass of key compaction over the log from its start to End.
type Pass struct {
	// The keys from Dirty to End supersede earlier records.
	Dirty, End int64
	// Tombstones, and markers without records, go if they lie below Ripe.
	Ripe int64
	// waiting are the cleanings that this pass does not finish.
	waiting    []model.Cleaning
	now, slice int64
}

func nextPass(v model.Survey, segments []Segment, c *clock) *Pass {
	config := v.Config
	if !config.Compact {
		return nil
	}
	p := &Pass{Dirty: max(v.CleanEnd, v.LogStart), Ripe: v.CleanEnd, waiting: v.Cleanings, now: v.Now}
	p.End, p.slice = p.Dirty, max(config.DeleteRetentionMs/cleaningSlices, 1)
	for len(p.waiting) > 0 {
		life := config.DeleteRetentionMs
		if p.waiting[0].Markers {
			life = max(life, minMarkerLife)
		}
		if !c.passed(p.waiting[0].At, life) {
			p.Ripe = p.waiting[0].From
			break
		}
		p.waiting = p.waiting[1:]
	}

	var clean, dirty int64
	due := len(p.waiting) < len(v.Cleanings)
	for _, s := range segments {
		if s.End > p.Dirty && (s.End > v.StableEnd || s.Postponed || !c.passed(s.WrittenAt, config.MinCompactionLagMs)) {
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
			due = due || s.Base < v.CleanEnd && v.LogStart < v.CleanEnd || c.passed(s.FirstWrittenAt, config.MaxCompactionLagMs)
		}
	}
	if due || p.End > p.Dirty && float64(dirty) >= config.MinCleanableDirtyRatio*float64(clean+dirty) {
		return p
	}
	return nil
}

// Cleanings returns the partition's cleanings once the pass is over, given what
// it left for a later one. A time of 0 stands for the end of the pass.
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
