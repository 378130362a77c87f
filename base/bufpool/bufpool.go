// Package bufpool recycles byte slices, so that record bytes in transit cost no
// garbage collection.
package bufpool

import (
	"math/bits"
	"sync"
)

const (
	// Smaller slices are cheaper to allocate than to pool.
	minPooled = 4 << 10
	// Each doubling has 1<<stepBits sizes, which wastes at most an eighth.
	stepBits = 3
)

var pools [bits.UintSize << stepBits]sync.Pool

// classOf returns which pool serves slices of that size, and the capacity of the slices in it.
func classOf(size int) (class, capacity int) {
	shift := bits.Len(uint(size-1)) - 1 - stepBits
	steps := (size-1)>>shift + 1
	return shift<<stepBits + steps - 1<<stepBits - 1, steps << shift
}

// Get returns a slice of that length with arbitrary contents.
func Get(size int) []byte {
	if size < minPooled {
		return make([]byte, size)
	}
	class, capacity := classOf(size)
	if b, ok := pools[class].Get().(*[]byte); ok {
		return (*b)[:size]
	}
	return make([]byte, size, capacity)
}

// Put gives back a slice from Get. Nothing may use it afterwards.
func Put(b []byte) {
	if cap(b) < minPooled {
		return
	}
	if class, capacity := classOf(cap(b)); capacity == cap(b) {
		pools[class].Put(&b)
	}
}
