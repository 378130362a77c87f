package producers

import (
	"math"
	"time"
)

const (
	// Expiry is how long a silent producer is remembered, as in Kafka.
	Expiry = 24 * time.Hour
	// RetryWindow is how long a silent producer is remembered even when memory is short. It is twice as long as
	// librdkafka retries a batch by default, and five times as long as the Java client does.
	RetryWindow = 10 * time.Minute
	// A partition with more producers than this forgets those that have been silent for RetryWindow.
	maxProducers = 20_000

	// TypicalBytes is about the memory of a producer that has written one batch.
	TypicalBytes = 24 + indexBytes
	// openBytes is about the memory of a producer with an open transaction.
	openBytes = 176 + indexBytes
)

// Bytes returns about how much memory the producers take.
func (t *Table) Bytes() int64 {
	return int64(t.archived.memory() + t.unarchived.memory() + len(t.open)*openBytes + len(t.pending)*TypicalBytes)
}

// MayHaveForgotten reports whether a producer that the table does not know could still have written here.
func (t *Table) MayHaveForgotten(id int64) bool { return id < t.forgottenBelow }

// LongestSilence returns for how long the next producer to be forgotten has been silent, or 0 if there is none.
func (t *Table) LongestSilence(now int64) time.Duration {
	if p, ok := t.nextToForget(); ok {
		return p.silence(now)
	}
	return 0
}

// silence returns how long ago the producer wrote. A time far in the future, which a wrong clock gives, counts as long
// ago too. Otherwise that producer would keep all later ones from being forgotten.
func (p Producer) silence(now int64) time.Duration {
	return time.UnixMilli(now).Sub(time.UnixMilli(p.SeenAt)).Abs()
}

// nextToForget returns the producer that wrote longest ago, and false if there is none or it has a batch in flight. No
// later producer may be forgotten in its place. The archive can hold an outdated entry of that one, which a takeover
// would bring back, and is only sure to be rewritten once all of its producers have gone.
func (t *Table) nextToForget() (Producer, bool) {
	e := t.archived.oldest()
	if e == nil {
		e = t.unarchived.oldest()
	}
	if e == nil {
		return Producer{}, false
	}
	_, inFlight := t.pending[e.id()]
	return e.producer(), !inFlight
}

// Expire forgets the producers that have been silent too long or are too many, and returns their ids.
func (t *Table) Expire(now int64) []int64 {
	return append(t.Forget(now, Expiry, 0), t.Forget(now, RetryWindow, maxProducers)...)
}

// Forget forgets producers that have been silent for longer than silence, the longest silent first, until only keep are
// left. It returns their ids. A producer with an open transaction or a batch in flight always stays.
func (t *Table) Forget(now int64, silence time.Duration, keep int) (ids []int64) {
	for t.archived.len()+t.unarchived.len() > keep {
		p, ok := t.nextToForget()
		if !ok || p.silence(now) <= silence {
			break
		}
		t.archived.remove(p.ID)
		t.unarchived.remove(p.ID)
		t.forgottenBelow, ids = max(t.forgottenBelow, above(p.ID)), append(ids, p.ID)
	}
	return ids
}

// above returns id+1, without overflow. A client can send any id.
func above(id int64) int64 { return min(id, math.MaxInt64-1) + 1 }
