package model

import "strings"

// MaxZoneLength is the length of the longest name of a zone, which is that of a Kubernetes label's value.
const MaxZoneLength = 63

// ValidZone reports whether name can be the name of a zone: ASCII letters, digits, '-', '_' and '.', of which the first
// and the last are letters or digits. Such a name needs no escaping in a client id, a metric's label or a log.
func ValidZone(name string) bool {
	const punctuation = "-_."
	isForeign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') &&
			!strings.ContainsRune(punctuation, r)
	}
	return name != "" && len(name) <= MaxZoneLength && strings.Trim(name, punctuation) == name &&
		!strings.ContainsFunc(name, isForeign)
}

// SameZone reports whether both zones are known, and are the same. Letter case does not count.
func SameZone(a, b string) bool { return a != "" && strings.EqualFold(a, b) }

// DifferentZones reports whether both zones are known, and differ.
func DifferentZones(a, b string) bool { return a != "" && b != "" && !strings.EqualFold(a, b) }
