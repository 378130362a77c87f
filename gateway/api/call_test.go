package api

import (
	"context"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
)

func TestAnswerThatCannotBeEncodedIsAnError(t *testing.T) {
	r, err := new(Call).Reply(&kmsg.JoinGroupResponse{MemberID: strings.Repeat("m", math.MaxInt16+1)})
	if !errors.Is(err, wire.ErrRefused) || len(r.Buffers) > 0 {
		t.Errorf("got %d buffers and error %v", len(r.Buffers), err)
	}
}

func TestAnAPICannotBeDescribedWithoutARule(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("an API was made with no authorization rule")
		}
	}()
	NewStaged(0, nil, func(context.Context, *Call, *kmsg.HeartbeatRequest) Finisher { return nil })
}

func TestARuleThatSaysNothingAboutTopicsDeniesThem(t *testing.T) {
	var got *kerr.Error
	forgetful := NewStaged(0, AllowAnyone, func(_ context.Context, c *Call, _ *kmsg.FetchRequest) Finisher {
		got = c.CheckTopic(TopicRef{Name: "orders"}, nil)
		return nil
	})
	for _, c := range []struct {
		acls      bool
		principal string
		want      *kerr.Error
	}{
		{true, "User:alice", kerr.TopicAuthorizationFailed},
		{true, "User:root", nil},
		{false, "User:alice", nil},
	} {
		authorizer := &auth.Authorizer{
			Enabled:    c.acls,
			SuperUsers: []string{"User:root"},
			Policy:     func() *access.Policy { return new(access.Policy) },
		}
		call := &Call{Client: &Client{Login: auth.Login{Principal: c.principal}}}
		forgetful.Start(t.Context(), authorizer, call, new(kmsg.FetchRequest))
		if !errors.Is(got, c.want) {
			t.Errorf("with ACLs %v, %s got %v, want %v", c.acls, c.principal, got, c.want)
		}
	}
}

func TestAnAbortedCallGetsNoResponse(t *testing.T) {
	a := New(0, AllowAnyone, func(_ context.Context, c *Call, _ *kmsg.HeartbeatRequest, _ *kmsg.HeartbeatResponse) {
		c.Abort(ErrNoLease)
	})
	finish := a.Start(t.Context(), new(auth.Authorizer), &Call{Client: new(Client)}, new(kmsg.HeartbeatRequest))
	if r, err := finish(t.Context()); !errors.Is(err, ErrNoLease) || len(r.Buffers) > 0 {
		t.Errorf("got %d buffers and error %v", len(r.Buffers), err)
	}
}

func TestTheFirstErrorIsFoundAtAnyDepthWithoutAllocating(t *testing.T) {
	resp := &kmsg.ProduceResponse{Version: 9, Topics: []kmsg.ProduceResponseTopic{
		{Partitions: []kmsg.ProduceResponseTopicPartition{{Partition: 1}}},
		{Partitions: []kmsg.ProduceResponseTopicPartition{{}, {ErrorCode: 6}, {ErrorCode: 7}}},
	}}
	var code int16
	allocations := testing.AllocsPerRun(100, func() { code = firstError(reflect.ValueOf(resp).Elem()) })
	if code != 6 || allocations > 0 {
		t.Errorf("got code %d with %v allocations", code, allocations)
	}
}
