package harness

import (
	"encoding/binary"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Frame returns a request as it goes on the wire.
func Frame(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("bare")).AppendRequest(nil, req, 1)
}

// SendBare opens a connection that closes with the test, and writes data to it. It is no error if the broker refuses
// the data or does not read all of it.
func (b *Broker) SendBare(data []byte) net.Conn {
	b.t.Helper()
	conn, err := net.DialTimeout("tcp", b.Addr, Timeout)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(Timeout))
	_, _ = conn.Write(data)
	return conn
}

// Stall opens connections that go silent: before a request, inside its header, and inside Produce frames of each size.
func (b *Broker) Stall(connections int) {
	b.t.Helper()
	kinds := []struct{ claimed, sent int }{
		{
			0,
			0,
		},
		{100, 6},
		{8 << 10, 4 << 10},
		{200 << 10, 20 << 10},
		{1 << 20, 20 << 10},
		{16 << 20, 20 << 10},
		{100 << 20, 20 << 10},
	}
	for i := range connections {
		kind := kinds[i%len(kinds)]
		// The bytes after the length are zeros, which stand for a Produce request of version 0.
		start := append(binary.BigEndian.AppendUint32(nil, uint32(kind.claimed)), make([]byte, kind.sent)...)
		b.SendBare(start[:kind.sent])
	}
}
