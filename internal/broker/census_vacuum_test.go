package broker

import (
	"math"
	"testing"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// A census is taken each minute for two days, in which ten transactions pass, and the ids wrap around on the way.
func TestTheAgesOfWhatHoldsBackVacuum(t *testing.T) {
	const start, minutes = math.MaxUint32 - 1000, 2 * 24 * 60
	var clock vacuumClock
	for minute := range uint32(minutes) {
		next := start + 10*minute
		v := model.Vacuum{Next: next, Oldest: map[string]uint32{
			model.HolderSlot:        start - 5,
			model.HolderStandby:     next - 605, // It moves on, but stays an hour behind.
			model.HolderTransaction: next,
		}}
		got := clock.observe(time.Unix(60*int64(minute), 0), v).Blocked
		elapsed := time.Duration(minute) * time.Minute
		behind := min(elapsed, time.Hour)
		if standby := got[model.HolderStandby]; got[model.HolderSlot] != elapsed ||
			standby > behind || standby < behind-time.Minute || got[model.HolderTransaction] != 0 ||
			len(got) != len(model.VacuumHolders) || len(clock.sightings) > maxSightings {
			t.Fatalf("after %v the ages are %v, from %d sightings", elapsed, got, len(clock.sightings))
		}
	}
}
