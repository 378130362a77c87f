package quota

import (
	"time"

	"golang.org/x/time/rate"
)

// The cost of a Fetch is counted in partitions, each of which takes about a microsecond to decode, watch and answer.
const (
	// fetchCost is the cost of a Fetch besides its partitions.
	fetchCost = 50
	// idleCostPerCore is what empty fetches may cost each second, which is about a quarter of a core.
	idleCostPerCore = 250_000
	// MaxIdleDelay is far below the time after which clients give up on a Fetch.
	MaxIdleDelay = 5 * time.Second
)

// IdleFetches keeps consumers that have nothing to read from using all of the processor. Each asks again as soon as it
// has its empty answer, so when there are too many, their answers are delayed. New records still end a wait at once.
type IdleFetches struct{ budget *rate.Limiter }

// NewIdleFetches returns the budget of a broker with that many cores.
func NewIdleFetches(cores int) IdleFetches {
	return IdleFetches{rate.NewLimiter(rate.Limit(cores*idleCostPerCore), cores*idleCostPerCore)}
}

// Delay returns how much longer a Fetch of that many partitions should wait, once its maximum wait has passed with
// nothing to read.
func (f IdleFetches) Delay(now time.Time, partitions int) time.Duration {
	turn := f.budget.ReserveN(now, min(fetchCost+partitions, f.budget.Burst()))
	delay := turn.DelayFrom(now)
	if delay > MaxIdleDelay {
		turn.CancelAt(now)
	}
	return min(delay, MaxIdleDelay)
}
