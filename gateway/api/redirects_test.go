package api_test

import (
	"testing"
	"time"

	"github.com/varvelog/varve/gateway/api"
)

func TestAConsumerThatComesBackIsServedForAWhile(t *testing.T) {
	var redirects api.Redirects
	for _, step := range []struct {
		second, partition int64
		want              bool
	}{
		{0, 1, true}, {0, 65, true}, {1, 1, false}, {2, 2, true}, {11, 1, false}, {12, 1, true}, {13, 1, false},
	} {
		if got := redirects.Allow(step.partition, time.Unix(step.second, 0)); got != step.want {
			t.Errorf("%+v gave %v", step, got)
		}
	}
}
