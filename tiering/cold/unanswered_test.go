package cold

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
)

func TestAFailedGetIsForgottenUnlessOthersFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var u unanswered
		failAfter := func(d time.Duration) {
			_ = u.during(func() error { <-time.After(d); return errors.New("refused") })
		}
		failAfter(time.Second)
		failAfter(time.Minute)
		must.Equal(t, "the time of two failures in a row", time.Second+time.Minute, u.duration())
		<-time.After(failureMemory)
		must.Equal(t, "the time once no GET has followed", 0, u.duration())
		failAfter(time.Second)
		must.Equal(t, "the time of a later failure", time.Second, u.duration())
		must.Succeed(t, u.during(func() error { return nil }))
		must.Equal(t, "the time after an answer", 0, u.duration())
	})
}
