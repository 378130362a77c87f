package cli

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/varvelog/varve/internal/broker"
)

func TestProxyNetworksWithAndWithoutAPort(t *testing.T) {
	for text, want := range map[string]broker.Proxy{
		"10.0.0.0/24":        {Network: netip.MustParsePrefix("10.0.0.0/24")},
		" 10.0.0.7 ":         {Network: netip.MustParsePrefix("10.0.0.7/32")},
		"9094=fd00::/8":      {Network: netip.MustParsePrefix("fd00::/8"), Port: 9094},
		"9094 = 10.0.0.0/24": {Network: netip.MustParsePrefix("10.0.0.0/24"), Port: 9094},
	} {
		if got, err := parseProxy(text); err != nil || got != want {
			t.Errorf("%q gave %+v and %v, want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "balancer", "9094=", "=10.0.0.0/24", "0=10.0.0.0/24", "70000=10.0.0.0/24"} {
		if got, err := parseProxy(text); err == nil {
			t.Errorf("%q gave %+v", text, got)
		}
	}
}

func TestSeveralBadFlagsAreReportedAtOnce(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "off") // The command would otherwise set the limit of the tests' process.
	line := "dev --console-host a/b --proxy-protocol-from balancer --admin-user ada --data-dir " + t.TempDir()
	err := runInParallel(t.Context(), strings.Fields(line), nil, io.Discard, io.Discard)
	mentions(t, fmt.Sprint(err), "--console-host", "--proxy-protocol-from", "--admin-user")
}
