package topicconfig

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestResolveDefaults(t *testing.T) {
	const day = 24 * 60 * 60 * 1000
	want := Config{
		Delete: true, RetentionMs: Forever, RetentionBytes: -1, SegmentMs: 7 * day, SegmentBytes: 1 << 30,
		DeleteRetentionMs: day, MaxCompactionLagMs: math.MaxInt64, MinCleanableDirtyRatio: 0.5,
		MaxMessageBytes: 1<<20 + 12, TimestampBeforeMaxMs: math.MaxInt64, TimestampAfterMaxMs: day / 24,
		MinInSyncReplicas: 1,
	}
	unknown := map[string]string{"from.a.newer.broker": "1", "retention.ms": "a year"}
	for _, overrides := range []map[string]string{Store(nil, Forever).Values, unknown} {
		if diff := cmp.Diff(want, Resolve(overrides)); diff != "" {
			t.Errorf("Resolve(%v):\n%s", overrides, diff)
		}
	}
	if got := Resolve(nil).RetentionMs; got != 7*day {
		t.Errorf("a topic that the first release stored without retention.ms has %d", got)
	}
}

func TestResolveReadsEveryHonouredSetting(t *testing.T) {
	overrides := map[string]string{
		"cleanup.policy": " compact ", "retention.ms": "1", "retention.bytes": "2", "segment.ms": "3",
		"segment.bytes": "4000000", "delete.retention.ms": "5", "min.compaction.lag.ms": "6",
		"max.compaction.lag.ms": "+7", "min.cleanable.dirty.ratio": ".25", "max.message.bytes": "9\r\n",
		"message.timestamp.type": "LogAppendTime", "message.timestamp.before.max.ms": "10",
		"message.timestamp.after.max.ms": "11",
	}
	for _, s := range Settings(Forever) {
		if _, set := overrides[s.Name]; set != (s.Support == Honoured) {
			t.Errorf("%s: read by Resolve is %t, which its Support contradicts", s.Name, set)
		}
	}
	want := Config{
		Compact: true, RetentionMs: 1, RetentionBytes: 2, SegmentMs: 3, SegmentBytes: 4000000,
		DeleteRetentionMs: 5, MinCompactionLagMs: 6, MaxCompactionLagMs: 7, MinCleanableDirtyRatio: 0.25,
		MaxMessageBytes: 9, LogAppendTime: true, TimestampBeforeMaxMs: 10, TimestampAfterMaxMs: 11,
		MinInSyncReplicas: 1,
	}
	if diff := cmp.Diff(want, Resolve(overrides)); diff != "" {
		t.Error(diff)
	}
}

func TestDefaultsAreLegalAndCanonical(t *testing.T) {
	if !slices.IsSortedFunc(settings, func(a, b Setting) int { return strings.Compare(a.Name, b.Name) }) {
		t.Error("the table is not sorted")
	}
	for _, s := range settings {
		if got, err := s.canonical(s.Default); err != nil || got != s.Default {
			t.Errorf("%s: default %q reads as %q, %v", s.Name, s.Default, got, err)
		}
	}
}

func TestLegalValues(t *testing.T) {
	for _, tc := range []struct{ name, typed, reported string }{
		{"cleanup.policy", "compact, delete", "compact,delete"},
		{"cleanup.policy", "delete,delete", "delete"},
		{"cleanup.policy", "", ""},
		{"compression.type", "zstd", "zstd"},
		{"compression.gzip.level", "9", "9"},
		{"max.message.bytes", "67108864", "67108864"},
		{"min.cleanable.dirty.ratio", "1", "1.0"},
		{"preallocate", "TRUE", "true"},
		{"remote.log.copy.disable", "False", "false"},
		{"retention.bytes", "-5", "-5"},
		{"retention.ms", " 007 ", "7"},
		{"leader.replication.throttled.replicas", "0:1, 1:2", "0:1,1:2"},
		{"leader.replication.throttled.replicas", "*", "*"},
	} {
		overrides := map[string]string{tc.name: tc.typed}
		if err := Validate(overrides); err != nil {
			t.Errorf("%s=%q: %v", tc.name, tc.typed, err)
		}
		if got := byName[tc.name].Value(overrides); got != tc.reported {
			t.Errorf("%s=%q is reported as %q, want %q", tc.name, tc.typed, got, tc.reported)
		}
	}
}

func TestValidateNamesTheSettingAndTheCause(t *testing.T) {
	for _, tc := range []struct{ name, value, cause string }{
		{"retention.hours", "1", "unknown"},
		{"retention.ms", "7d", "whole number"},
		{"retention.ms", "-2", "-1 or more"},
		{"retention.ms", "1\x00", `"1\x00"`},
		{"retention.ms", strings.Repeat(" ", 40000) + "1", "limit is 32767"},
		{"segment.bytes", "1000", "from 1048576"},
		{"max.message.bytes", "67108865", "to 67108864"},
		{"cleanup.policy", "Compact", "delete, compact"},
		{"cleanup.policy", "compact,", "delete, compact"},
		{"compression.type", "brotli", "one of"},
		{"compression.gzip.level", "0", "or -1"},
		{"min.cleanable.dirty.ratio", "NaN", "from 0 to 1"},
		{"preallocate", "yes", "true or false"},
		{"leader.replication.throttled.replicas", "*,0:1", "pairs"},
		{"remote.log.copy.disable", "true", "out of the bucket"},
	} {
		err := Validate(map[string]string{tc.name: tc.value})
		if err == nil || !strings.Contains(err.Error(), tc.name) || !strings.Contains(err.Error(), tc.cause) {
			t.Errorf("%s=%.20q: got %v, want the name and %q", tc.name, tc.value, err, tc.cause)
		}
	}
	if Validate(map[string]string{"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}) == nil {
		t.Error("a minimum lag above the maximum was accepted")
	}
}

func TestListEdits(t *testing.T) {
	policy := byName["cleanup.policy"]
	both, none := map[string]string{policy.Name: "compact, delete"}, map[string]string{policy.Name: ""}
	got := []string{
		policy.Append(nil, "compact"), policy.Append(both, "delete"), policy.Append(none, "compact"),
		policy.Subtract(both, "compact"), policy.Subtract(nil, "compact"), policy.Subtract(nil, "delete"),
	}
	want := []string{"delete,compact", "compact,delete", "compact", "delete", "delete", ""}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestValidateName(t *testing.T) {
	for name, legal := range map[string]bool{
		"Orders_v2.eu-1": true, "...": true, strings.Repeat("a", 249): true,
		"": false, ".": false, "..": false, strings.Repeat("a", 250): false,
		"a b": false, "a/b": false, "café": false, "a\x00": false, "\xff": false,
	} {
		if err := ValidateName(name); (err == nil) != legal {
			t.Errorf("ValidateName(%q) = %v", name, err)
		}
	}
}
