// Package quota works out how long a client must pause: to keep to its byte rate (Throttle), or to leave processor time
// for others (IdleFetches). It has no clock, and each call is told the time.
package quota

import (
	"hash/maphash"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/varvelog/varve/metadata/access"
)

const (
	// burst is how much unused time an account may save up.
	burst = time.Second
	// maxAccounts bounds a throttle's memory. Beyond it, the least recently used account is dropped, with any debt.
	maxAccounts = 100_000
	// maxPause is the most that a response can state.
	maxPause = math.MaxInt32 * time.Millisecond
)

// Throttle keeps an account of bytes for each set of clients that share a quota.
type Throttle struct {
	mu sync.Mutex
	// accounts are keyed by a hash, since a client id can take 32 KiB.
	accounts *simplelru.LRU[uint64, *account]
	seed     maphash.Seed
}

type account struct {
	// balance is in bytes, and negative for a debt.
	balance float64
	at      time.Time
}

// NewThrottle returns a throttle with no accounts.
func NewThrottle() *Throttle {
	accounts, _ := simplelru.NewLRU[uint64, *account](maxAccounts, nil) // The only error is for a size below 1.
	return &Throttle{accounts: accounts, seed: maphash.MakeSeed()}
}

// Charge counts bytes against the account of the clients that share a quota. It returns how long it will take from now
// until they are within the rate again, which is in bytes a second.
func (t *Throttle) Charge(now time.Time, sharers access.Entity, rate int64, bytes int) time.Duration {
	key, full := maphash.Comparable(t.seed, sharers), float64(rate)*burst.Seconds()
	t.mu.Lock()
	defer t.mu.Unlock()
	a, known := t.accounts.Get(key)
	if !known {
		a = &account{balance: full, at: now}
		t.accounts.Add(key, a)
	}
	if now.After(a.at) {
		a.balance, a.at = a.balance+float64(rate)*now.Sub(a.at).Seconds(), now
	}
	a.balance = min(a.balance, full) - float64(bytes)
	seconds := min(max(0, -a.balance)/float64(rate), maxPause.Seconds())
	return time.Duration(seconds * float64(time.Second))
}
