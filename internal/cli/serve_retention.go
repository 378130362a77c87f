package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/metadata/topicconfig"
)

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
