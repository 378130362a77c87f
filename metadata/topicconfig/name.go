package topicconfig

import (
	"errors"
	"fmt"
)

const maxNameLength = 249

// ValidateName reports why topic is not a legal topic name, by Kafka's rules.
func ValidateName(topic string) error {
	switch topic {
	case "":
		return errors.New("a topic name cannot be empty")
	case ".", "..":
		return fmt.Errorf("a topic cannot be named %q", topic)
	}
	for _, r := range topic {
		if !legalInName(r) {
			return fmt.Errorf("topic name %.80q contains %q: use only ASCII letters, digits, '.', '_' and '-'",
				topic, r)
		}
	}
	if len(topic) > maxNameLength {
		return fmt.Errorf("a topic name has at most %d characters, and this one has %d", maxNameLength, len(topic))
	}
	return nil
}

func legalInName(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_' || r == '-'
}
