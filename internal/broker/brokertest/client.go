package brokertest

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Client returns a franz-go client of the broker that retries without delay.
func (b *Broker) Client(options ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(b.Addr), kgo.MetadataMinAge(10 * time.Millisecond), kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
	}, options...)...)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(client.Close)
	return client
}

// Conn is a bare connection, which sends exactly the requests that it is given.
type Conn struct {
	net.Conn
	// ClientID is sent with each request.
	ClientID string

	t              testing.TB
	sent, answered int32
}

// Dial opens a bare connection to the broker.
func (b *Broker) Dial() *Conn {
	b.t.Helper()
	socket, err := net.Dial("tcp", b.Addr)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { _ = socket.Close() })
	return &Conn{Conn: socket, ClientID: "test", t: b.t}
}

// Send writes a request, at the version that it has.
func (c *Conn) Send(req kmsg.Request) {
	c.t.Helper()
	if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		c.sent++
	}
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.ClientID))
	if _, err := c.Write(formatter.AppendRequest(nil, req, c.sent)); err != nil {
		c.t.Fatal(err)
	}
}

// Receive reads the next response, which must be to req.
func (c *Conn) Receive(req kmsg.Request) (kmsg.Response, error) {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(Timeout))
	var size int32
	if err := binary.Read(c, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(c, frame); err != nil {
		return nil, err
	}
	if c.answered++; int32(binary.BigEndian.Uint32(frame)) != c.answered {
		c.t.Fatalf("answer %d has correlation id %d", c.answered, binary.BigEndian.Uint32(frame))
	}
	resp, body := req.ResponseKind(), frame[4:]
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	return resp, resp.ReadFrom(body)
}

// Do sends a request and returns its response.
func Do[Resp kmsg.Response](c *Conn, req kmsg.Request) Resp {
	c.t.Helper()
	c.Send(req)
	resp, err := c.Receive(req)
	if err != nil {
		c.t.Fatalf("%s version %d: %v", kmsg.NameForKey(req.Key()), req.GetVersion(), err)
	}
	return resp.(Resp)
}
