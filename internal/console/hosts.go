package console

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// answersTo checks a request's Host header, against DNS rebinding: another site can point its own name at this machine,
// and its scripts could then read the console. It cannot do that with localhost or an IP address.
func (c *console) answersTo(header string) bool {
	host := hostOf(header)
	_, err := netip.ParseAddr(host)
	isHost := func(known string) bool { return hostOf(known) == host }
	return err == nil || host == "localhost" || slices.ContainsFunc(c.Hosts, isHost)
}

// hostOf returns the host of an address, in lower case and without a final dot.
func hostOf(address string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: address}).Hostname()), ".")
}

var hostName = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// ParseHost reads a name for Config.Hosts, which may be written with a port or as a URL.
func ParseHost(text string) (string, error) {
	address := strings.TrimSpace(text)
	if _, rest, isURL := strings.Cut(address, "://"); isURL {
		address = rest
	}
	host := hostOf(strings.TrimSuffix(address, "/"))
	if _, err := netip.ParseAddr(host); err != nil && !hostName.MatchString(host) {
		return "", fmt.Errorf("%q is not a host name: write it in full, like varve.example.com, "+
			"with no wildcard or path", text)
	}
	return host, nil
}
