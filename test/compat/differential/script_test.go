//go:build integration

package differential

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// script is one run of a case: one broker, and one version of the API under test. Every other API is spoken at the
// highest version that both offer.
type script struct {
	t       *testing.T
	broker  *broker
	api     kmsg.Key
	version int16
	// name is the same on both brokers and belongs to this run alone. Its topics and groups are named after it.
	name string

	// below caps the versions of other APIs, for a case that needs an older protocol.
	below map[kmsg.Key]int16

	conn      *wire
	opened    []*wire
	masks     *masks
	unsettled bool // Metadata was changed, and Kafka may not show it yet.
	answers   []answer
}

// answer is a response as the comparison sees it.
type answer struct {
	api  string
	body tree
}

func newScript(t *testing.T, b *broker, api kmsg.Key, version int16, name string) *script {
	return &script{t: t, broker: b, api: api, version: version, name: name, masks: newMasks(b)}
}

func (s *script) close() {
	for _, conn := range s.opened {
		_ = conn.Close()
	}
}

// ask sends req and keeps the answer for comparison.
func (s *script) ask(req kmsg.Request) kmsg.Response {
	resp, body := s.exchange(req)
	s.keep(req, body)
	return resp
}

// must sends a request that prepares the case, and so has to succeed.
func (s *script) must(req kmsg.Request) kmsg.Response {
	resp, body := s.exchange(req)
	if body.failed() {
		s.fatalf("%s failed: %v", kmsg.NameForKey(req.Key()), body)
	}
	return resp
}

// try sends req and neither keeps nor checks the answer.
func (s *script) try(req kmsg.Request) kmsg.Response {
	resp, _ := s.exchange(req)
	return resp
}

// awaitSuccess repeats req until its answer holds no error.
func (s *script) awaitSuccess(req kmsg.Request) {
	s.await(kmsg.NameForKey(req.Key())+" to succeed", func() bool {
		_, body := s.exchange(req)
		return !body.failed()
	})
}

func (s *script) await(what string, done func() bool) {
	deadline := time.Now().Add(answerTimeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			s.fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// askLater sends a request that the broker will not answer at once, on a connection of its own. The function that it
// returns waits for the answer and keeps it.
func (s *script) askLater(req kmsg.Request) func() kmsg.Response {
	conn := s.dial()
	s.send(conn, req)
	return func() kmsg.Response {
		resp := req.ResponseKind()
		s.keep(req, s.receive(conn, resp))
		return resp
	}
}

// post sends a request that has no answer.
func (s *script) post(req kmsg.Request) { s.send(s.connection(), req) }

func (s *script) keep(req kmsg.Request, body tree) {
	s.answers = append(s.answers, answer{kmsg.NameForKey(req.Key()), body})
}

func (s *script) exchange(req kmsg.Request) (kmsg.Response, tree) {
	conn := s.connection()
	s.send(conn, req)
	resp := req.ResponseKind()
	body := s.receive(conn, resp)
	switch kmsg.Key(req.Key()) {
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials:
		s.unsettled = true
	default:
	}
	return resp, body
}

func (s *script) send(conn *wire, req kmsg.Request) {
	if s.unsettled {
		s.unsettled = false
		s.broker.settle(s.t)
	}
	req.SetVersion(s.versionOf(kmsg.Key(req.Key())))
	if err := conn.write(req); err != nil && !errors.Is(err, errClosed) {
		s.fatalf("send %s: %v", kmsg.NameForKey(req.Key()), err)
	}
}

func (s *script) receive(conn *wire, resp kmsg.Response) tree {
	err := conn.read(resp)
	if errors.Is(err, errClosed) {
		if conn == s.conn {
			s.conn = nil
		}
		return tree{connectionField: "closed"}
	}
	if err != nil {
		s.fatalf("read the answer to %s: %v", kmsg.NameForKey(resp.Key()), err)
	}
	return s.masks.response(resp)
}

func (s *script) versionOf(api kmsg.Key) int16 {
	if api == s.api {
		return s.version
	}
	offered, ok := s.broker.versions[api]
	if !ok {
		s.fatalf("%s is not offered by both brokers", api.Name())
	}
	if limit, ok := s.below[api]; ok {
		return min(offered.max, limit-1)
	}
	return offered.max
}

func (s *script) connection() *wire {
	if s.conn == nil {
		s.conn = s.dial()
	}
	return s.conn
}

func (s *script) dial() *wire { return s.dialAt(s.broker.addr) }

func (s *script) dialAt(addr string) *wire {
	conn, err := net.DialTimeout("tcp", addr, answerTimeout)
	if err != nil {
		s.fatalf("%v", err)
	}
	w := &wire{Conn: conn}
	s.opened = append(s.opened, w)
	return w
}

func (s *script) fatalf(format string, args ...any) {
	s.t.Fatalf("%s, v%d: "+format, append([]any{s.broker.name, s.version}, args...)...)
}
