package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/console"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// finishConfig reads the broker's flags whose values need more than to be stored.
func finishConfig(c *cli.Context, config *broker.Config) (err error) {
	if err := onlyFlags(c); err != nil {
		return err
	}
	config.Listen = c.StringSlice("listen")
	config.Advertise = c.StringSlice("advertise")
	config.Log.JournalBuckets = journalBucketURLs(c)
	if config.Logger, err = newLogger(c); err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		memory.SetHeapLimit(config.MemoryLimit())
	}
	return errors.Join(finishConsole(c, config), finishProxies(c, config), finishSecurity(c, &config.Security))
}

// journalBucketURLs reads --journal-bucket, whose variable separates several URLs with commas.
func journalBucketURLs(c *cli.Context) (urls []string) {
	for _, url := range c.StringSlice("journal-bucket") {
		if url = strings.TrimSpace(url); url != "" {
			urls = append(urls, url)
		}
	}
	return urls
}

func finishConsole(c *cli.Context, config *broker.Config) error {
	for _, text := range c.StringSlice("console-host") {
		host, err := console.ParseHost(text)
		if err != nil {
			return fmt.Errorf("--console-host %w", err)
		}
		config.Console.Hosts = append(config.Console.Hosts, host)
	}
	return nil
}

func finishProxies(c *cli.Context, config *broker.Config) error {
	for _, text := range c.StringSlice("proxy-protocol-from") {
		proxy, err := parseProxy(text)
		if err != nil {
			return fmt.Errorf("--proxy-protocol-from %q is not a network: write it like 10.0.0.0/24, or as one IP "+
				"address, and for one listener put its port first, like 9094=10.0.0.0/24", text)
		}
		config.Admission.Proxies = append(config.Admission.Proxies, proxy)
	}
	return nil
}

func finishSecurity(c *cli.Context, s *broker.Security) (err error) {
	s.TLS.Certs = c.StringSlice("tls-cert")
	s.TLS.Keys = c.StringSlice("tls-key")
	for _, name := range c.StringSlice("sasl-mechanisms") {
		s.Mechanisms = append(s.Mechanisms, strings.ToUpper(name))
	}
	// Super users are separated by semicolons, because a certificate's subject has commas in it.
	for _, list := range *c.Generic("super-user").(*repeated) {
		for principal := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ';' }) {
			s.SuperUsers = append(s.SuperUsers, strings.TrimSpace(principal))
		}
	}
	for _, listen := range c.StringSlice("listen") {
		s.PeerTLS = s.PeerTLS || !c.IsSet("peer-tls") && strings.Contains(strings.ToUpper(listen), "SSL://")
	}
	s.AdminPassword, err = secretFlag(c, "admin-password")
	if err == nil && s.AdminPassword == "" && c.IsSet("admin-user") {
		return errors.New("--admin-user needs --admin-password or --admin-password-file")
	}
	return err
}

var logLevels = map[string]slog.Level{
	"debug":   slog.LevelDebug,
	"info":    slog.LevelInfo,
	"warn":    slog.LevelWarn,
	"warning": slog.LevelWarn,
	"error":   slog.LevelError,
}

func newLogger(c *cli.Context) (*slog.Logger, error) {
	word := func(flag string) string { return strings.ToLower(strings.TrimSpace(c.String(flag))) }
	level, known := logLevels[word("log-level")]
	if !known {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", c.String("log-level"))
	}
	options := &slog.HandlerOptions{Level: level}
	switch word("log-format") {
	case "text":
		return slog.New(slog.NewTextHandler(c.App.ErrWriter, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(c.App.ErrWriter, options)), nil
	}
	return nil, fmt.Errorf("--log-format %q is not text or json", c.String("log-format"))
}

// parseProxy reads NETWORK or PORT=NETWORK. One IP address stands for a network that holds only that address.
func parseProxy(text string) (proxy broker.Proxy, err error) {
	if portText, network, found := strings.Cut(text, "="); found {
		port, err := strconv.ParseUint(strings.TrimSpace(portText), 10, 16)
		if err != nil || port == 0 {
			return proxy, strconv.ErrRange
		}
		proxy.Port = int(port)
		text = network
	}
	text = strings.TrimSpace(text)
	proxy.Network, err = netip.ParsePrefix(text)
	if address, notOne := netip.ParseAddr(text); notOne == nil {
		proxy.Network, err = address.Unmap().Prefix(address.Unmap().BitLen())
	}
	return proxy, err
}

// retentionFlag is a value of retention.ms, typed as a duration or as "forever".
type retentionFlag int64

// Set implements flag.Value.
func (r *retentionFlag) Set(text string) error {
	if word := strings.ToLower(strings.Join(strings.Fields(text), "")); word == "forever" || word == "-1" {
		*r = topicconfig.Forever
		return nil
	}
	duration, err := quantity.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%w, or forever", err)
	}
	if duration < time.Millisecond {
		return errors.New("a retention of 0 could mean no limit or no time; write forever, or a time such as 30d")
	}
	*r = retentionFlag(duration.Milliseconds())
	return nil
}

// String returns a form that Set reads back.
func (r retentionFlag) String() string {
	if r == topicconfig.Forever {
		return "forever"
	}
	return quantity.Duration(time.Duration(r) * time.Millisecond).String()
}
