package api

import "time"

// redirectPause is how long a consumer that comes back for a partition is served before it is sent away again.
const redirectPause = 10 * time.Second

// Redirects remembers the partitions for which a connection was lately told of a preferred read replica. A consumer
// that asks for one again could not follow that advice, or was refused there, and would otherwise go round for ever.
type Redirects struct {
	// partitions has a bit for each. Two may share one, and the second then waits for the next turn.
	partitions *[64]uint64
	latest     time.Time
}

// Allow reports whether the consumer may be sent elsewhere for a partition, and if so remembers that it was.
func (r *Redirects) Allow(partitionID int64, now time.Time) bool {
	if now.Sub(r.latest) >= redirectPause {
		r.partitions = new([64]uint64)
	}
	word, bit := &r.partitions[partitionID/64%64], uint64(1)<<(partitionID%64)
	if *word&bit != 0 {
		return false
	}
	*word |= bit
	r.latest = now
	return true
}
