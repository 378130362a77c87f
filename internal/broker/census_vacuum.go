package broker

import (
	"slices"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/metadata/model"
)

// maxSightings bounds a vacuumClock. Beyond it every other sighting is dropped, which only makes ages coarser.
const maxSightings = 1024

// vacuumClock turns the transaction ids that hold back vacuum into ages, since Postgres shows the times of other roles'
// sessions only to privileged ones. It remembers how far the ids had got at each census. An age thus counts from the
// first census that found the id passed, and is never too high.
type vacuumClock struct{ sightings []sighting }

// sighting says that at one time, Postgres had used the transaction ids before next.
type sighting struct {
	at   time.Time
	next uint32
}

// observe returns the metrics for what was read at now.
func (c *vacuumClock) observe(now time.Time, v model.Vacuum) *metrics.Vacuum {
	c.sightings = append(c.sightings, sighting{at: now, next: v.Next})
	figures := &metrics.Vacuum{JournalBytes: v.JournalBytes, Blocked: map[string]time.Duration{}}
	needed := len(c.sightings) - 1
	for _, holder := range model.VacuumHolders {
		figures.Blocked[holder] = 0
		id, holds := v.Oldest[holder]
		// Transaction ids wrap around, so it is their difference that is compared.
		first := slices.IndexFunc(c.sightings, func(s sighting) bool { return int32(s.next-id) > 0 })
		if holds && first >= 0 {
			figures.Blocked[holder] = now.Sub(c.sightings[first].at)
			needed = min(needed, first)
		}
	}
	c.sightings = slices.Delete(c.sightings, 0, needed)
	if len(c.sightings) > maxSightings {
		for i := range maxSightings/2 + 1 {
			c.sightings[i] = c.sightings[2*i]
		}
		c.sightings = c.sightings[:maxSightings/2+1]
	}
	return figures
}
