//go:build integration && linux

package compare

import (
	"sync"

	"golang.org/x/sys/unix"
)

// ringBytes is enough for all that a steady load stores, with two copies of its journal. A consumer that has fallen
// behind then still finds its objects, as it would in a real bucket.
const ringBytes = 7 << 30

// ring holds the latest objects of all the stand-ins that keep records. It uses the same memory again and again,
// outside Go's heap, because to take new pages from the kernel at 100 MB/s can cost more CPU than the brokers do.
type ring struct {
	memory []byte

	mu sync.Mutex
	// taken counts the bytes that have been handed out, and those left unused at the end of each round.
	taken int64
}

var sharedRing = sync.OnceValues(func() (*ring, error) {
	flags := unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
	if *full {
		flags |= unix.MAP_POPULATE
	}
	memory, err := unix.Mmap(-1, 0, ringBytes, unix.PROT_READ|unix.PROT_WRITE, flags)
	return &ring{memory: memory}, err
})

// slot is the place of one object. Its data is nil if it has none.
type slot struct {
	data []byte
	// start is the ring's count of taken bytes where the slot begins.
	start int64
}

func (r *ring) take(size int64) slot {
	if r == nil || size > ringBytes {
		return slot{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if left := ringBytes - r.taken%ringBytes; size > left {
		r.taken += left
	}
	s := slot{r.memory[r.taken%ringBytes:][:size], r.taken}
	r.taken += size
	return s
}

// holds reports whether a slot still has its object.
func (r *ring) holds(s slot) bool {
	if s.data == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.taken-s.start <= ringBytes
}
