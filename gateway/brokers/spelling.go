package brokers

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// librdkafka merges brokers whose addresses are equal strings, and then stalls. So nodes that are listed at one address
// each get a spelling of their own for its host.

// spellName returns the letter case of a host name that the bits of pattern give. DNS ignores the case. It reports
// false if the name has too few letters for the pattern.
func spellName(host string, pattern int32) (_ string, distinct bool) {
	letters := []byte(strings.ToLower(host))
	for i, letter := range letters {
		if letter >= 'a' && letter <= 'z' {
			if pattern&1 == 1 {
				letters[i] -= 'a' - 'A'
			}
			pattern >>= 1
		}
	}
	return string(letters), pattern == 0
}

// spellIP writes parts of an IPv4 address in hexadecimal, with as many leading zeros as pattern gives, as in
// 10.0.0.0x07. C's resolver reads that, and those of Java and Go do not. Octal would be shorter, but some resolvers
// take it for decimal, and reach another machine. It reports false if the address has too few spellings.
func spellIP(ip netip.Addr, pattern int32) (_ string, distinct bool) {
	const spellingsOfPart = 8
	if !ip.Is4() {
		return ip.String(), false
	}
	var parts [4]string
	for i := len(parts) - 1; i >= 0; i-- {
		part := ip.As4()[i]
		parts[i] = strconv.Itoa(int(part))
		if spelling := int(pattern % spellingsOfPart); spelling > 0 {
			parts[i] = fmt.Sprintf("0x%s%x", strings.Repeat("0", spelling-1), part)
		}
		pattern /= spellingsOfPart
	}
	return strings.Join(parts[:], "."), pattern == 0
}
