package bucket

import (
	"context"
	"errors"
	"strings"

	"github.com/varvelog/varve/internal/metrics"
)

// Rule is an enabled lifecycle rule that applies to untagged objects under the URL's prefix.
type Rule struct {
	ID string
	// Prefix is relative to the URL's, and empty if the rule covers all of that.
	Prefix string
	// Expires says that it deletes current objects, and Archives that it makes them unreadable.
	Expires, Archives bool
	// OldVersionDays is how long it keeps what was deleted from a versioned bucket; 0 is for ever.
	OldVersionDays int
}

// settingsDriver is a driver whose store has lifecycle rules and versioning.
type settingsDriver interface {
	// rules returns the enabled rules that select no tag, with their full prefixes.
	rules(ctx context.Context) ([]Rule, error)
	versioned(ctx context.Context) (bool, error)
}

// Rules returns the lifecycle rules of a bucket that Open returned. A folder has none.
func Rules(ctx context.Context, b Bucket) ([]Rule, error) {
	s, settings := settingsOf(b)
	if settings == nil {
		return nil, nil
	}
	var all, ours []Rule
	err := s.retry(ctx, metrics.Get, 0, func(ctx context.Context) (err error) {
		all, err = settings.rules(ctx)
		return err
	})
	if reply, ok := errors.AsType[*refusal](err); ok && reply.code == "NoSuchLifecycleConfiguration" {
		return nil, nil
	}
	for _, rule := range all {
		if rest, inside := strings.CutPrefix(rule.Prefix, s.prefix); inside {
			rule.Prefix = rest
		} else if strings.HasPrefix(s.prefix, rule.Prefix) {
			rule.Prefix = ""
		} else {
			continue
		}
		ours = append(ours, rule)
	}
	return ours, err
}

// Versioned reports whether a bucket that Open returned keeps the objects that are deleted from it.
func Versioned(ctx context.Context, b Bucket) (versioned bool, err error) {
	s, settings := settingsOf(b)
	if settings == nil {
		return false, nil
	}
	err = s.retry(ctx, metrics.Get, 0, func(ctx context.Context) (err error) {
		versioned, err = settings.versioned(ctx)
		return err
	})
	return versioned, err
}

func settingsOf(b Bucket) (*store, settingsDriver) {
	s, ok := b.(*store)
	if !ok {
		return nil, nil
	}
	settings, _ := s.driver.(settingsDriver)
	return s, settings
}

// archival reports whether objects of a storage class must be restored before they can be read.
func archival(class string) bool { return class == "GLACIER" || class == "DEEP_ARCHIVE" }
