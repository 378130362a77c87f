package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// What a Visitor's methods fail with. Any other error is a failure of Postgres.
var (
	ErrDenied = errors.New("the ACLs do not allow it")
	// ErrUnknown means that there is no such topic, partition, group or broker.
	ErrUnknown = errors.New("there is no such thing")
	// ErrNoAnswer means that a leader is moving, cannot be reached, or cannot read the bucket.
	ErrNoAnswer = errors.New("the leader did not answer")
	// ErrThrottled means that the principal is too far over its fetch quota.
	ErrThrottled = errors.New("over the quota")
)

const visitorClientID = "varve-console"

// Visitor reads the cluster for one page of the console, as one principal at one
// address. It asks for records and groups with Kafka's own requests, which meet
// the same guards and quotas as a client's. What Kafka has no request for, it
// reads from Postgres after asking the gate for the nearest request's right.
type Visitor struct {
	server          *Server
	host, principal string
	// view is set by Refresh.
	view *cluster.View
}

func (s *Server) visit(host, principal string) *Visitor {
	return &Visitor{server: s, host: host, principal: principal}
}

// Principal returns who the visitor is.
func (v *Visitor) Principal() string { return v.principal }

// Refresh reads the cluster's layout. It must succeed before the visitor reads anything else.
func (v *Visitor) Refresh(ctx context.Context) (err error) {
	if !v.server.member.Leased() {
		return errNoLease
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	v.view, err = v.server.member.Refresh(ctx)
	return err
}

// gate returns what a request of that API would get, which is nil if nothing is checked.
func (v *Visitor) gate(api kmsg.Key) *gate {
	s := v.server
	if !s.security.ACLs || slices.Contains(s.security.SuperUsers, v.principal) {
		return nil
	}
	address, _ := netip.ParseAddr(v.host) // No network holds the zero address.
	return &gate{server: s, policy: v.view.Access, who: access.Subject{Principal: v.principal, Address: address}, api: api}
}

// ask sends one request to a broker, as if it had been passed on from a client of the visitor's own.
func ask[Resp kmsg.Response](ctx context.Context, v *Visitor, to model.SessionID, req kmsg.Request) (resp Resp, err error) {
	s, who := v.server, &client{host: v.host, principal: v.principal, forwarded: true}
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var socket net.Conn
	switch peer := v.view.Broker(to); {
	case to == s.member.ID():
		var far net.Conn
		socket, far = net.Pipe()
		serving.Go(func() { s.serve(ctx, far, who) })
	case peer == nil:
		return resp, ErrNoAnswer
	default:
		if socket, err = s.dialPeer(ctx, peer, who); err != nil {
			return resp, fmt.Errorf("%w: %w", ErrNoAnswer, err)
		}
	}
	serving.Go(func() {
		<-ctx.Done()
		_ = socket.Close()
	})
	answer, err := exchange(socket, req)
	if err != nil {
		return resp, fmt.Errorf("%w: %w", ErrNoAnswer, err)
	}
	return answer.(Resp), nil
}

// exchange takes requests of flexible versions only.
func exchange(socket net.Conn, req kmsg.Request) (kmsg.Response, error) {
	const headerBytes = 5 // The correlation id, and no tags.
	if _, err := socket.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(visitorClientID)).AppendRequest(nil, req, 1)); err != nil {
		return nil, err
	}
	var size int32
	if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	// No batch is larger than the frame that brought it.
	if size < headerBytes || size > produceFrameBytes+defaultFrameBytes {
		return nil, fmt.Errorf("its answer has %d bytes", size)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(socket, frame); err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	return resp, resp.ReadFrom(frame[headerBytes:])
}

// visitorError turns a response's code into nil or one of the sentinels.
func visitorError(code int16) error {
	switch code {
	case 0:
		return nil
	case topicDenied, groupDenied, clusterDenied:
		return ErrDenied
	case kerr.UnknownTopicOrPartition.Code, kerr.GroupIDNotFound.Code, kerr.InvalidGroupID.Code:
		return ErrUnknown
	case kerr.CoordinatorNotAvailable.Code, kerr.NotCoordinator.Code:
		return errNoLease
	}
	return fmt.Errorf("%w: %w", ErrNoAnswer, kerr.ErrorForCode(code))
}
