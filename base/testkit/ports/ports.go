// Package ports gives tests loopback addresses that stay theirs while a server is stopped and started again.
package ports

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// The ports lie below the range from which the kernel picks, so no outgoing connection takes one.
const first, count = 10_000, 22_000

// Reserve returns a loopback address on which nothing listens. Until the test ends, Reserve gives that address to no
// other test, in this process or another. The reservation is a UDP socket on the same port, which leaves TCP free.
func Reserve(t testing.TB) string {
	t.Helper()
	for range 100 {
		addr := fmt.Sprintf("127.0.0.1:%d", first+rand.N(count))
		reservation, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		if listener, err := net.Listen("tcp", addr); err == nil && listener.Close() == nil {
			return addr
		}
	}
	t.Fatal("found no free port")
	return ""
}
