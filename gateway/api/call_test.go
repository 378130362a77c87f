package api

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/wire"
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
