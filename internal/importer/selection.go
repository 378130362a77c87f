package importer

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/varvelog/varve/internal/client"
)

// kafkasOwnTopics hold a Kafka cluster's own state. Not every version marks them all as internal.
var kafkasOwnTopics = []string{
	"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata", "__remote_log_metadata",
}

// Selection chooses topics by name. The zero value chooses all.
type Selection struct {
	// names are kept apart from patterns, since there may be thousands of them.
	names             map[string]bool
	patterns, exclude []string
}

// Select returns the topics that match any of include, or all if it is empty, less those that match any of exclude.
// Patterns are those of a shell, and one text may hold several with commas between.
func Select(include, exclude []string) (s Selection, err error) {
	if include, err = splitPatterns(include); err != nil {
		return s, err
	}
	s.names = map[string]bool{}
	for _, pattern := range include {
		if strings.ContainsAny(pattern, `*?[\`) {
			s.patterns = append(s.patterns, pattern)
		} else {
			s.names[pattern] = true
		}
	}
	s.exclude, err = splitPatterns(exclude)
	return s, err
}

func splitPatterns(texts []string) (patterns []string, err error) {
	for _, text := range texts {
		for pattern := range strings.SplitSeq(text, ",") {
			pattern = strings.TrimSpace(pattern)
			if _, err := path.Match(pattern, ""); err != nil || pattern == "" || strings.ContainsAny(pattern, "|+()$") {
				return nil, fmt.Errorf("%q is not a topic or a pattern; %s", pattern, patternHelp)
			}
			patterns = append(patterns, pattern)
		}
	}
	return patterns, nil
}

const patternHelp = "patterns are as in a shell, like 'orders*' or '[a-m]*', and are not regular expressions"

func (s Selection) isAll() bool { return len(s.names)+len(s.patterns)+len(s.exclude) == 0 }

func (s Selection) has(topic string) bool {
	included := len(s.names)+len(s.patterns) == 0 || s.names[topic] || matchesAny(s.patterns, topic)
	return included && !matchesAny(s.exclude, topic)
}

func matchesAny(patterns []string, topic string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, topic) // Select has checked the pattern.
		return matches
	})
}

// unmatched returns an error for the first name or pattern that matches none of the topics.
func (s Selection) unmatched(topics []string) error {
	for _, name := range slices.Sorted(maps.Keys(s.names)) {
		if slices.Contains(kafkasOwnTopics, name) {
			return fmt.Errorf("%q is one of Kafka's internal topics, which are not copied", name)
		} else if slices.Contains(topics, name) {
			continue
		}
		if nearest, found := client.Nearest(name, topics); found {
			return fmt.Errorf("the source has no topic %q; did you mean %q?", name, nearest)
		}
		return fmt.Errorf("the source has no topic %q that this login may see", name)
	}
	for _, pattern := range s.patterns {
		if !slices.ContainsFunc(topics, func(topic string) bool { return matchesAny([]string{pattern}, topic) }) {
			return fmt.Errorf("no topic at the source matches %q; %s", pattern, patternHelp)
		}
	}
	return nil
}
