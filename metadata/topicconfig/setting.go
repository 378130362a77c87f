package topicconfig

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Type is the type of a setting's value, as Kafka declares it.
type Type string

// The types that topic settings have.
const (
	Boolean Type = "boolean"
	String  Type = "string"
	Int     Type = "int"
	Long    Type = "long"
	Double  Type = "double"
	List    Type = "list"
)

// Support says what Varve does with a setting.
type Support int

const (
	// Honoured settings work as they do in Kafka.
	Honoured Support = iota + 1
	// NoEffect settings are checked, stored and reported, and change nothing.
	NoEffect
	// Refused settings promise something that Varve does not do. They take only their default, so that a topic's full
	// description can be copied.
	Refused
)

// maxValueBytes is the most that the protocol's older versions can carry.
const maxValueBytes = math.MaxInt16

// Setting describes one topic setting.
type Setting struct {
	Name    string
	Type    Type
	Default string
	Support Support
	Doc     string
	// BrokerName is the broker setting that supplies the default in Kafka, if any.
	BrokerName string

	values values
}

// values is the set of a setting's legal values.
type values struct {
	description string
	// parse returns a trimmed value in the form in which Kafka reports it.
	parse func(string) (canonical string, ok bool)
}

// Lookup finds a setting by name.
func Lookup(name string) (Setting, error) {
	s, ok := byName[name]
	if !ok {
		return Setting{}, fmt.Errorf("unknown topic setting %.80q", name)
	}
	return s, nil
}

// Documentation returns Doc, after a sentence that says so if Varve does not honour the setting.
func (s Setting) Documentation() string {
	switch s.Support {
	case NoEffect:
		return "Has no effect in Varve. " + s.Doc
	case Refused:
		return "Cannot be changed in Varve. " + s.Doc
	default:
		return s.Doc
	}
}

// Value returns the setting's value for a topic with these overrides, in canonical form.
func (s Setting) Value(overrides map[string]string) string {
	if text, ok := overrides[s.Name]; ok {
		if value, err := s.canonical(text); err == nil {
			return value
		}
	}
	return s.Default
}

// Append returns a list setting's value with the given comma-separated items added at the end, unless they are there
// already.
func (s Setting) Append(overrides map[string]string, items string) string {
	return strings.Join(splitList(strings.Trim(s.Value(overrides)+","+items, ",")), ",")
}

// Subtract returns a list setting's value without the given comma-separated items.
func (s Setting) Subtract(overrides map[string]string, items string) string {
	unwanted := splitList(items)
	kept := slices.DeleteFunc(splitList(s.Value(overrides)), func(item string) bool {
		return slices.Contains(unwanted, item)
	})
	return strings.Join(kept, ",")
}

func (s Setting) canonical(text string) (string, error) {
	if len(text) > maxValueBytes {
		return "", fmt.Errorf("the value has %d bytes, and the limit is %d", len(text), maxValueBytes)
	}
	value, ok := s.values.parse(strings.TrimSpace(text))
	if !ok {
		return "", fmt.Errorf("%.80q is not a legal value: want %s", text, s.values.description)
	}
	if s.Support == Refused && value != s.Default {
		return "", fmt.Errorf("only the default, %s, is supported. %s", s.Default, s.Doc)
	}
	return value, nil
}

// splitList returns the distinct items of a comma-separated list, in order.
func splitList(text string) []string {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	var items []string
	seen := map[string]bool{}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); !seen[item] {
			seen[item] = true
			items = append(items, item)
		}
	}
	return items
}

func between(low, high int64) values {
	description := fmt.Sprintf("a whole number from %d to %d", low, high)
	switch {
	case low == math.MinInt64:
		description = "a whole number"
	case high == math.MaxInt64:
		description = fmt.Sprintf("a whole number, %d or more", low)
	}
	return values{description, func(text string) (string, bool) {
		n, err := strconv.ParseInt(text, 10, 64)
		return strconv.FormatInt(n, 10), err == nil && low <= n && n <= high
	}}
}

func atLeast(low int64) values { return between(low, math.MaxInt64) }

func oneOf(choices ...string) values {
	return values{"one of " + strings.Join(choices, ", "), func(text string) (string, bool) {
		return text, slices.Contains(choices, text)
	}}
}

func listOf(description string, legal *regexp.Regexp) values {
	return values{description, func(text string) (string, bool) {
		list := strings.Join(splitList(text), ",")
		return list, legal.MatchString(list)
	}}
}

var (
	trueOrFalse = values{"true or false", func(text string) (string, bool) {
		text = strings.ToLower(text)
		return text, text == "true" || text == "false"
	}}

	fraction = values{"a number from 0 to 1", func(text string) (string, bool) {
		f, err := strconv.ParseFloat(text, 64)
		decimals := -1
		if f == math.Trunc(f) {
			decimals = 1 // Kafka reports 1 as "1.0".
		}
		return strconv.FormatFloat(f, 'f', decimals, 64), err == nil && 0 <= f && f <= 1
	}}

	gzipLevel = values{"a whole number from 1 to 9, or -1", func(text string) (string, bool) {
		level, ok := between(-1, 9).parse(text)
		return level, ok && level != "0"
	}}

	cleanupPolicies = listOf("delete, compact, both with a comma between, or nothing",
		regexp.MustCompile(`^((compact|delete)(,(compact|delete))?)?$`))

	replicaList = listOf("PARTITION:BROKER pairs with commas between, or a star",
		regexp.MustCompile(`^(\*|(\d+:\d+)?(,(\d+:\d+)?)*)$`))
)
