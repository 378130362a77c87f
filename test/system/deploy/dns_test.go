//go:build integration

package deploy_test

import (
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// nameServer answers as Docker's does: a service's name has an address for each running container.
type nameServer struct {
	addr string

	mu    sync.Mutex
	names map[string]string // by IP address
}

func startNameServer(t *testing.T) *nameServer {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	n := &nameServer{addr: socket.LocalAddr().String(), names: map[string]string{}}
	var serving sync.WaitGroup
	serving.Go(func() {
		packet := make([]byte, 4096)
		for {
			size, asker, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			var query dnsmessage.Message
			if query.Unpack(packet[:size]) != nil || len(query.Questions) != 1 {
				continue
			}
			if reply, err := n.answer(query).Pack(); err == nil {
				_, _ = socket.WriteTo(reply, asker)
			}
		}
	})
	t.Cleanup(func() {
		socket.Close()
		serving.Wait()
	})
	return n
}

// set gives an address to a name, or to none.
func (n *nameServer) set(ip, name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[ip] = name
}

func (n *nameServer) answer(query dnsmessage.Message) *dnsmessage.Message {
	n.mu.Lock()
	defer n.mu.Unlock()
	question := query.Questions[0]
	reply := &dnsmessage.Message{
		Header: dnsmessage.Header{
			ID:                 query.ID,
			Response:           true,
			RecursionAvailable: true,
			RCode:              dnsmessage.RCodeNameError,
		},
		Questions: query.Questions,
	}
	for ip, name := range n.names {
		if !strings.EqualFold(question.Name.String(), name+".") {
			continue
		}
		if reply.RCode = dnsmessage.RCodeSuccess; question.Type == dnsmessage.TypeA {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 600},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(ip).As4()},
			})
		}
	}
	return reply
}
