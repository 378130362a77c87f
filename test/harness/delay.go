package harness

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/varvelog/varve/base/wake"
)

// Delays says how late each request to a store starts.
type Delays struct {
	// Get is the delay of a GET, and Put that of any other request.
	Put, Get time.Duration
	// If SlowOneIn is not 0, each PUT has one chance in so many of waiting SlowPut in place of Put. The choice is
	// seeded, so the same PUTs of the sequence are slow in every run.
	SlowPut   time.Duration
	SlowOneIn int
}

// Delay is a proxy that makes a store as slow as a distant one, and times its PUTs. Unlike a BucketProxy it reads only
// the head of a request, and on Linux the kernel copies the bodies, so it takes little CPU from a measurement.
type Delay struct {
	Addr string

	t      testing.TB
	store  string
	delays Delays

	mu     sync.Mutex
	random *rand.Rand
	puts   []*TimedPut
}

// TimedPut is a PUT that has reached the proxy.
type TimedPut struct {
	// Path is the bucket's name and the key.
	Path    string
	Bytes   int
	Arrived time.Time
	// Took is the time from the arrival of the request's head until the store's answer, with the delay. It is 0 if
	// there has been no answer.
	Took time.Duration
}

// StartDelay starts a proxy for the plain-HTTP store at addr.
func StartDelay(t testing.TB, addr string, delays Delays) *Delay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	d := &Delay{Addr: listener.Addr().String(), t: t, store: addr, delays: delays, random: rand.New(rand.NewPCG(1, 1))}
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { d.serve(ctx, client) })
		}
	})
	t.Cleanup(func() {
		stop()
		_ = listener.Close()
		serving.Wait()
	})
	return d
}

// PutsSince returns the PUTs that arrived at or after an instant.
func (d *Delay) PutsSince(since time.Time) (puts []TimedPut) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, put := range d.puts {
		if !put.Arrived.Before(since) {
			puts = append(puts, *put)
		}
	}
	return puts
}

func (d *Delay) delayOf(method string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case method == "GET":
		return d.delays.Get
	case method == "PUT" && d.delays.SlowOneIn > 0 && d.random.IntN(d.delays.SlowOneIn) == 0:
		return d.delays.SlowPut
	}
	return d.delays.Put
}

// delayedConn is one client's connection.
type delayedConn struct {
	*Delay
	client net.Conn
	// PUTs reach the store on a connection of their own, whose answers are timed. The answers on the other connection
	// may be large, so the kernel copies them unseen. Each is nil until a request needs it.
	forPuts, forOthers net.Conn
	unanswered         atomic.Pointer[TimedPut]
	copying            sync.WaitGroup
	hangUp             func()
}

func (d *Delay) serve(ctx context.Context, client net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	c := &delayedConn{Delay: d, client: client, hangUp: hangUp}
	c.copyWith(ctx, client, func() {
		for requests := bufio.NewReader(client); c.pass(ctx, requests); {
		}
	})
	c.copying.Wait()
}

// copyWith runs work, which reads from conn. When any such work ends, all the connections are closed.
func (c *delayedConn) copyWith(ctx context.Context, conn net.Conn, work func()) {
	c.copying.Go(func() {
		<-ctx.Done()
		_ = conn.Close()
	})
	c.copying.Go(func() {
		defer c.hangUp()
		work()
	})
}

// storeFor returns the connection to the store that requests of a method take.
func (c *delayedConn) storeFor(ctx context.Context, method string) (_ net.Conn, err error) {
	store, copyAnswers := &c.forOthers, func() { _, _ = io.Copy(c.client, c.forOthers) }
	if method == "PUT" {
		store, copyAnswers = &c.forPuts, c.answerPuts
	}
	if *store == nil {
		if *store, err = net.Dial("tcp", c.store); err == nil {
			c.copyWith(ctx, *store, copyAnswers)
		}
	}
	return *store, err
}

func (c *delayedConn) answerPuts() {
	for answer := make([]byte, 4096); ; {
		n, err := c.forPuts.Read(answer)
		if err != nil {
			return
		}
		if put := c.unanswered.Swap(nil); put != nil {
			c.mu.Lock()
			put.Took = time.Since(put.Arrived)
			c.mu.Unlock()
		}
		if _, err := c.client.Write(answer[:n]); err != nil {
			return
		}
	}
}

// pass forwards one request, and reports whether another may follow.
func (c *delayedConn) pass(ctx context.Context, requests *bufio.Reader) bool {
	var head []byte
	var length int
	for !bytes.HasSuffix(head, []byte("\r\n\r\n")) {
		line, err := requests.ReadString('\n')
		if err != nil {
			return false
		}
		head = append(head, line...)
		switch name, value, _ := strings.Cut(line, ":"); strings.ToLower(name) {
		case "content-length":
			length, _ = strconv.Atoi(strings.TrimSpace(value))
		case "transfer-encoding":
			c.t.Error("the delay cannot find the end of a chunked request")
			return false
		}
	}
	method, rest, _ := strings.Cut(string(head), " ")
	if method == "PUT" {
		path, _, _ := strings.Cut(rest, " ")
		put := &TimedPut{Path: path, Bytes: length, Arrived: time.Now()}
		c.unanswered.Store(put)
		c.mu.Lock()
		c.puts = append(c.puts, put)
		c.mu.Unlock()
	}
	// The reader has taken the start of the body with the head.
	start, _ := requests.Peek(min(length, requests.Buffered()))
	head = append(head, start...)
	_, _ = requests.Discard(len(start))
	if !wake.Sleep(ctx, c.delayOf(method)) {
		return false
	}
	store, err := c.storeFor(ctx, method)
	if err != nil {
		return false
	}
	if _, err := store.Write(head); err != nil {
		return false
	}
	_, err = io.CopyN(store, c.client, int64(length-len(start)))
	return err == nil
}
