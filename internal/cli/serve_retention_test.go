package cli

import (
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
)

func TestDefaultRetentionIsReadAsPeopleTypeIt(t *testing.T) {
	const thirtyDays = 30 * 24 * 60 * 60 * 1000
	for text, want := range map[string]retentionFlag{
		"forever": -1, " For ever\r\n": -1, "-1": -1, "30d": thirtyDays, "30 days": thirtyDays, "1ms": 1,
	} {
		var got, again retentionFlag
		must.Succeed(t, got.Set(text))
		must.Succeed(t, again.Set(got.String()))
		must.Equal(t, text, []retentionFlag{want, want}, []retentionFlag{got, again})
	}
	for text, cause := range map[string]string{
		"0": "could mean no limit", "0s": "could mean no limit", "604800000": "no unit",
		"6M": "months", "-2": "forever",
	} {
		if err := new(retentionFlag).Set(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want an error that says %q", text, err, cause)
		}
	}
}
