package topicconfig

import (
	"maps"
	"slices"
	"strconv"
)

// Forever is the value of retention.ms that sets no limit.
const Forever = -1

const (
	retentionSetting = "retention.ms"
	// unstatedRetentionMs applies to stored settings that lack retention.ms. Only the first release stores those, and
	// this was its default.
	unstatedRetentionMs = 7 * 24 * 60 * 60 * 1000
)

// Stored is a topic's settings as Postgres and the catalog hold them. The cluster's default retention is copied into
// each topic. The broker that expires its records therefore needs no flag, and changing the flag later cannot shorten
// the retention of a topic that exists.
type Stored struct {
	// Values are the topic's overrides, and retention.ms even if it is a default.
	Values map[string]string
	// DefaultRetentionMs equals retention.ms if the topic took that from the cluster's default.
	DefaultRetentionMs *int64
}

// Store returns what to store for a topic with these overrides. The default applies if they lack retention.ms.
func Store(overrides map[string]string, defaultRetentionMs int64) Stored {
	stored := Stored{Values: map[string]string{}}
	maps.Copy(stored.Values, overrides)
	if _, chosen := overrides[retentionSetting]; !chosen {
		stored.Values[retentionSetting] = strconv.FormatInt(defaultRetentionMs, 10)
		stored.DefaultRetentionMs = &defaultRetentionMs
	}
	return stored
}

// Overrides returns the settings that were chosen for the topic.
func (s Stored) Overrides() map[string]string {
	if !s.hasDefaultRetention() {
		return s.Values
	}
	overrides := maps.Clone(s.Values)
	delete(overrides, retentionSetting)
	return overrides
}

// DefaultRetention returns the retention.ms that the topic has without an override: the default that it took before, or
// else the cluster's present one.
func (s Stored) DefaultRetention(clusterDefaultMs int64) int64 {
	if s.hasDefaultRetention() {
		return retentionOf(s.Values)
	}
	return clusterDefaultMs
}

func (s Stored) hasDefaultRetention() bool {
	value, stated := s.Values[retentionSetting]
	return !stated || s.DefaultRetentionMs != nil && value == strconv.FormatInt(*s.DefaultRetentionMs, 10)
}

func retentionOf(stored map[string]string) int64 {
	if _, stated := stored[retentionSetting]; !stated {
		return unstatedRetentionMs
	}
	// Value returns only well-formed text, so parsing cannot fail.
	ms, _ := strconv.ParseInt(byName[retentionSetting].Value(stored), 10, 64)
	return ms
}

// Settings lists every topic setting, sorted by name, with the given default for retention.ms.
func Settings(defaultRetentionMs int64) []Setting {
	list := slices.Clone(settings)
	retention := slices.IndexFunc(list, func(s Setting) bool { return s.Name == retentionSetting })
	list[retention].Default = strconv.FormatInt(defaultRetentionMs, 10)
	return list
}
