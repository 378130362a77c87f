package gateway

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAnswerThatCannotBeEncodedIsAnError(t *testing.T) {
	r := new(call).reply(&kmsg.JoinGroupResponse{MemberID: strings.Repeat("m", math.MaxInt16+1)})
	if !errors.Is(r.err, errRefused) || len(r.buffers) > 0 {
		t.Errorf("got %d buffers and error %v", len(r.buffers), r.err)
	}
}
