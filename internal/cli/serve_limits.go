package cli

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/broker"
)

func limitFlags(config *broker.Config) []cli.Flag {
	count := func(name string, value *int, usage string) cli.Flag {
		return &cli.IntFlag{Name: name, Value: *value, Destination: value, Usage: usage}
	}
	duration := func(name string, value *time.Duration, usage string) cli.Flag {
		return &cli.GenericFlag{Name: name, Value: (*quantity.Duration)(value), Usage: usage}
	}
	return []cli.Flag{
		count("max-connections", &config.Admission.MaxConnections, "most client connections, as a `COUNT`"),
		count("max-connections-per-address", &config.Admission.MaxPerAddress, "most connections from one IP address, as a `COUNT`"),
		duration("login-timeout", &config.Gateway.LoginTimeout, "`TIME` in which a new connection must finish its SASL login"),
		duration("frame-timeout", &config.Gateway.FrameTimeout, "`TIME` in which a request, once begun, must arrive whole"),
		duration("idle-timeout", &config.Gateway.IdleTimeout, "`TIME` without a request after which a connection is closed"),
		&cli.StringSliceFlag{
			Name: "proxy-protocol-from",
			Usage: "`NETWORK` of load balancers, such as 10.0.0.0/24, whose connections begin with a PROXY header, " +
				"or 9094=10.0.0.0/24 for only the listener on that port; may be repeated",
		},
	}
}

func finishLimits(c *cli.Context, admission *broker.Admission) error {
	for _, text := range c.StringSlice("proxy-protocol-from") {
		proxy, err := parseProxy(text)
		if err != nil {
			return fmt.Errorf("--proxy-protocol-from %q is not a network: write it like 10.0.0.0/24, or as one IP address, "+
				"and for one listener put its port first, like 9094=10.0.0.0/24", text)
		}
		admission.Proxies = append(admission.Proxies, proxy)
	}
	return nil
}

// parseProxy reads NETWORK or PORT=NETWORK.
func parseProxy(text string) (proxy broker.Proxy, err error) {
	if portText, network, found := strings.Cut(text, "="); found {
		port, err := strconv.ParseUint(strings.TrimSpace(portText), 10, 16)
		if err != nil || port == 0 {
			return proxy, strconv.ErrRange
		}
		proxy.Port, text = int(port), network
	}
	text = strings.TrimSpace(text)
	proxy.Network, err = netip.ParsePrefix(text)
	if address, notOne := netip.ParseAddr(text); notOne == nil {
		proxy.Network, err = address.Unmap().Prefix(address.Unmap().BitLen())
	}
	return proxy, err
}
