//go:build integration

package faults

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// verdict is what a link does with some bytes.
type verdict int

const (
	deliver verdict = iota
	// hold keeps the bytes until the policy changes, as a network that drops packets does.
	hold
	// reset loses the bytes and closes both ends.
	reset
)

// chunk is one read from a connection. Its data is empty when the connection opens or closes.
type chunk struct {
	data    []byte
	isReply bool
	// ofLease says that a broker uses the connection to ask Postgres about leases.
	ofLease bool
	// ofPointers says that a broker has sent pointers into journal objects on the connection.
	ofPointers bool
}

type policy func(chunk) verdict

func always(v verdict) policy { return func(chunk) verdict { return v } }

// link is a TCP proxy that a fault can take over. Only the test's goroutine may break or heal it.
type link struct {
	t    testing.TB
	addr string
	// listener is nil while the link refuses connections.
	listener net.Listener
	running  sync.WaitGroup
	// These count the chunks that have named a journal object. Between brokers, such a request has pointers, and such a
	// reply is a plan.
	requestsWithObjects, repliesWithObjects atomic.Int64

	mu     sync.Mutex
	target string
	policy policy
	// changed closes when the policy does.
	changed chan struct{}
	flows   map[*flow]bool
}

type flow struct {
	ofLease, ofPointers atomic.Bool

	ended chan struct{}
	end   func()
}

func startLink(t testing.TB, target string) *link {
	t.Helper()
	l := &link{
		t:       t,
		addr:    harness.FreeAddr(t),
		target:  target,
		policy:  always(deliver),
		changed: make(chan struct{}),
		flows:   map[*flow]bool{},
	}
	l.listen()
	t.Cleanup(func() {
		l.refuse()
		l.running.Wait()
	})
	return l
}

func (l *link) listen() {
	var listener net.Listener
	// A child process that is between fork and exec holds a copy of the last listener on this port.
	harness.Eventually(l.t, "the port "+l.addr+" to be free", func() bool {
		var err error
		listener, err = net.Listen("tcp", l.addr)
		return err == nil
	})
	l.listener = listener
	l.running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.carry(near) })
		}
	})
}

func (l *link) set(p policy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.changed)
	l.policy, l.changed = p, make(chan struct{})
}

func (l *link) heal() {
	l.set(always(deliver))
	if l.listener == nil {
		l.listen()
	}
}

// refuse is cut, and also closes the port until the link heals, as the death of a process does.
func (l *link) refuse() {
	if l.listener != nil {
		_ = l.listener.Close()
		l.listener = nil
	}
	l.cut()
}

// cut resets every connection, and each new one until the link heals.
func (l *link) cut() {
	l.set(always(reset))
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := range l.flows {
		f.end()
	}
}

// retarget sends new connections elsewhere.
func (l *link) retarget(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
}

func (l *link) carry(near net.Conn) {
	defer near.Close()
	f := &flow{ended: make(chan struct{})}
	f.end = sync.OnceFunc(func() { close(f.ended) })
	l.mu.Lock()
	l.flows[f] = true
	target := l.target
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.flows, f)
	}()
	if !l.admit(f, chunk{}) {
		return
	}
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(f, near, far, false) })
	pumps.Go(func() { l.pump(f, far, near, true) })
	<-f.ended
	_, _ = near.Close(), far.Close()
	pumps.Wait()
}

func (l *link) pump(f *flow, from, to net.Conn, isReply bool) {
	defer f.end()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if !isReply && bytes.Contains(buffer[:n], []byte("lease_expires")) {
			f.ofLease.Store(true)
		}
		if namesObject := bytes.Contains(buffer[:n], []byte(".journal")); namesObject && isReply {
			l.repliesWithObjects.Add(1)
		} else if namesObject {
			l.requestsWithObjects.Add(1)
			f.ofPointers.Store(true)
		}
		c := chunk{data: buffer[:n], isReply: isReply, ofLease: f.ofLease.Load(), ofPointers: f.ofPointers.Load()}
		if !l.admit(f, c) || err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// admit waits while c is held, and reports whether to deliver it.
func (l *link) admit(f *flow, c chunk) bool {
	for {
		l.mu.Lock()
		decide, changed := l.policy, l.changed
		l.mu.Unlock()
		if v := decide(c); v != hold {
			return v == deliver
		}
		select {
		case <-changed:
		case <-f.ended:
			return false
		}
	}
}
