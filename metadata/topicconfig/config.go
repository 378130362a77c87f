// Package topicconfig holds the rules for topic names and topic settings: which settings exist, which values are legal,
// and what a topic's stored overrides mean. It does no I/O.
//
// Start with table.go, which lists every setting. A setting that Varve honours also has a field in Config, which
// Resolve fills in.
package topicconfig

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Config is the value of every setting that Varve honours, for one topic.
type Config struct {
	Delete, Compact bool // The two halves of cleanup.policy; both may be false.

	RetentionMs    int64 // Negative means no limit.
	RetentionBytes int64 // Negative means no limit.
	SegmentMs      int64
	SegmentBytes   int64

	DeleteRetentionMs      int64
	MinCompactionLagMs     int64
	MaxCompactionLagMs     int64
	MinCleanableDirtyRatio float64

	MaxMessageBytes      int
	LogAppendTime        bool
	TimestampBeforeMaxMs int64
	TimestampAfterMaxMs  int64

	MinInSyncReplicas int // No write depends on it. It sizes the replica lists that tools see.
}

// Expiry says how a topic's records leave the log. A pack is rewritten when only some of its segments have gone, so
// segments are packed with others of the same Expiry.
type Expiry struct {
	// AfterMs is the age at which records go. Negative means never.
	AfterMs int64
	// Uneven says that each partition also loses records at times of its own, by size or by key.
	Uneven bool
}

// Expiry returns how the topic's records leave the log.
func (c Config) Expiry() Expiry {
	if !c.Delete {
		return Expiry{AfterMs: -1, Uneven: c.Compact}
	}
	return Expiry{AfterMs: max(c.RetentionMs, -1), Uneven: c.Compact || c.RetentionBytes >= 0}
}

// Resolve lays a topic's stored values over the defaults. It ignores names and values that Validate would refuse, since
// a newer broker may have stored them.
func Resolve(stored map[string]string) Config {
	text := func(name string) string { return byName[name].Value(stored) }
	// Value returns only well-formed text, so parsing cannot fail.
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(text(name), 10, 64)
		return n
	}
	ratio, _ := strconv.ParseFloat(text("min.cleanable.dirty.ratio"), 64)
	policy := splitList(text("cleanup.policy"))
	return Config{
		Delete:                 slices.Contains(policy, "delete"),
		Compact:                slices.Contains(policy, "compact"),
		RetentionMs:            retentionOf(stored),
		RetentionBytes:         number("retention.bytes"),
		SegmentMs:              number("segment.ms"),
		SegmentBytes:           number("segment.bytes"),
		DeleteRetentionMs:      number("delete.retention.ms"),
		MinCompactionLagMs:     number("min.compaction.lag.ms"),
		MaxCompactionLagMs:     number("max.compaction.lag.ms"),
		MinCleanableDirtyRatio: ratio,
		MaxMessageBytes:        int(number("max.message.bytes")),
		LogAppendTime:          text("message.timestamp.type") == "LogAppendTime",
		TimestampBeforeMaxMs:   number("message.timestamp.before.max.ms"),
		TimestampAfterMaxMs:    number("message.timestamp.after.max.ms"),
		MinInSyncReplicas:      int(number("min.insync.replicas")),
	}
}

// Validate checks a topic's whole set of overrides. The error names the first bad setting, in alphabetical order, and
// the cause.
func Validate(overrides map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		setting, err := Lookup(name)
		if err != nil {
			return err
		}
		if _, err := setting.canonical(overrides[name]); err != nil {
			return fmt.Errorf("topic setting %s: %w", name, err)
		}
	}
	if c := Resolve(overrides); c.MinCompactionLagMs > c.MaxCompactionLagMs {
		return fmt.Errorf("topic setting min.compaction.lag.ms: %d is above max.compaction.lag.ms, %d",
			c.MinCompactionLagMs, c.MaxCompactionLagMs)
	}
	return nil
}
