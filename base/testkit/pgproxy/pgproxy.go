// Package pgproxy is a proxy between a test's broker and Postgres. It can hold back chosen statements or their replies,
// lose them, disconnect the broker altogether, or record its round trips.
package pgproxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const timeout = time.Minute

// Proxy passes everything on until it is told otherwise.
type Proxy struct {
	// URL reaches the database through the proxy.
	URL string

	t                testing.TB
	network, address string
	pumps            sync.WaitGroup
	delay            atomic.Int64

	mu    sync.Mutex
	down  bool
	links map[*link]struct{}
	traps []*Trap
	// roundTrips is nil until Record is called.
	roundTrips []string
}

// Start runs a proxy for the database at postgresURL until the test ends.
func Start(t testing.TB, postgresURL string) *Proxy {
	t.Helper()
	config, err := pgconn.ParseConfig(postgresURL)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	through := url.URL{
		Scheme: "postgres", User: url.UserPassword(config.User, config.Password),
		Host: listener.Addr().String(), Path: config.Database, RawQuery: "sslmode=disable",
	}
	p := &Proxy{URL: through.String(), t: t, links: map[*link]struct{}{}}
	p.network, p.address = pgconn.NetworkAddress(config.Host, config.Port)
	p.pumps.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.pumps.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.SetDown(true)
		p.pumps.Wait()
	})
	return p
}

// SetDown starts or ends an outage, which closes every connection, old or new.
func (p *Proxy) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down = down; down {
		for l := range p.links {
			l.close()
		}
	}
}

// SetDelay adds d to each round trip from now on, as distance would.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Record starts a new list of round trips.
func (p *Proxy) Record() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roundTrips = []string{}
}

// RoundTrips returns, for each time since Record that a client has waited for Postgres, the statements that it had sent
// to be prepared or run. A round trip is listed before Postgres gets it.
func (p *Proxy) RoundTrips() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.roundTrips)
}

func (p *Proxy) recordRoundTrip(statements []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.roundTrips != nil {
		p.roundTrips = append(p.roundTrips, strings.Join(statements, ";"))
	}
}

// Trap holds each connection that runs a certain statement, until Release or Lose.
type Trap struct {
	t       testing.TB
	text    string
	atReply bool

	caught, opened chan struct{}
	catch, open    func()
	lose           atomic.Bool
}

// HoldStatement keeps statements that contain text from reaching Postgres.
func (p *Proxy) HoldStatement(text string) *Trap { return p.set(text, false) }

// HoldReply lets Postgres run statements that contain text, and holds its replies.
func (p *Proxy) HoldReply(text string) *Trap { return p.set(text, true) }

func (p *Proxy) set(text string, atReply bool) *Trap {
	trap := &Trap{t: p.t, text: text, atReply: atReply, caught: make(chan struct{}), opened: make(chan struct{})}
	trap.catch, trap.open = sync.OnceFunc(func() { close(trap.caught) }), sync.OnceFunc(func() { close(trap.opened) })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = append(p.traps, trap)
	return trap
}

// Await returns once the trap holds something.
func (t *Trap) Await() {
	t.t.Helper()
	select {
	case <-t.caught:
	case <-time.After(timeout):
		t.t.Fatalf("no statement contained %q", t.text)
	}
}

// Release passes on what is held, and holds nothing more.
func (t *Trap) Release() { t.open() }

// Lose closes the connections that are held, and holds nothing more.
func (t *Trap) Lose() {
	t.lose.Store(true)
	t.open()
}

// pass waits until the trap is opened, and reports whether the connection may go on. A nil trap lets everything pass.
func (t *Trap) pass(l *link) bool {
	if t == nil {
		return true
	}
	t.catch()
	select {
	case <-t.opened:
		return !t.lose.Load()
	case <-l.closed:
		return false
	}
}

func (p *Proxy) trapFor(sql string) *Trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, trap := range p.traps {
		select {
		case <-trap.opened:
		default:
			if strings.Contains(sql, trap.text) {
				return trap
			}
		}
	}
	return nil
}

// link is one connection through the proxy.
type link struct {
	client, server net.Conn
	replyTrap      atomic.Pointer[Trap]
	closed         chan struct{}
	close          func()
}

func (p *Proxy) serve(client net.Conn) {
	server, err := net.Dial(p.network, p.address)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server, closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() {
		_, _ = client.Close(), server.Close()
		close(l.closed)
	})
	defer l.close()
	p.mu.Lock()
	down := p.down
	p.links[l] = struct{}{}
	p.mu.Unlock()
	if !down {
		p.pumps.Go(l.pumpReplies)
		p.pumpRequests(l)
	}
}

func (l *link) pumpReplies() {
	defer l.close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := l.server.Read(buffer)
		if err != nil || !l.replyTrap.Swap(nil).pass(l) {
			return
		}
		if _, err := l.client.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// pumpRequests follows the protocol far enough to know the text of each statement that is run, prepared ones included.
func (p *Proxy) pumpRequests(l *link) {
	in := bufio.NewReader(l.client)
	prepared := map[string]string{}
	var unanswered []string
	// Only the first message has no type byte.
	for typeBytes := 0; ; typeBytes = 1 {
		message, err := readMessage(in, typeBytes)
		if err != nil {
			return
		}
		var trap *Trap
		switch fields := bytes.SplitN(message[typeBytes+4:], []byte{0}, 3); message[0] {
		case 'P':
			prepared[string(fields[0])] = string(fields[1])
			unanswered = append(unanswered, string(fields[1]))
		case 'B':
			unanswered = append(unanswered, prepared[string(fields[1])])
			trap = p.trapFor(prepared[string(fields[1])])
		case 'Q':
			unanswered = append(unanswered, string(fields[0]))
			trap = p.trapFor(string(fields[0]))
		}
		if trap != nil && trap.atReply {
			l.replyTrap.Store(trap)
		} else if !trap.pass(l) {
			return
		}
		// A client waits for an answer after a Sync or a simple query.
		if message[0] == 'S' || message[0] == 'Q' {
			p.recordRoundTrip(unanswered)
			unanswered = nil
			time.Sleep(time.Duration(p.delay.Load()))
		}
		if _, err := l.server.Write(message); err != nil {
			return
		}
	}
}

func readMessage(in *bufio.Reader, typeBytes int) ([]byte, error) {
	head, err := in.Peek(typeBytes + 4)
	if err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(head[typeBytes:]))
	if size < 4 || size > 1<<30 {
		return nil, fmt.Errorf("a message of %d bytes", size)
	}
	message := make([]byte, typeBytes+size)
	_, err = io.ReadFull(in, message)
	return message, err
}
