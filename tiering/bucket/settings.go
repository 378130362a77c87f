package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/varvelog/varve/base/metrics"
)

const intelligentTiering = "INTELLIGENT_TIERING"

// Rule is an enabled lifecycle rule that applies to untagged objects under the URL's prefix.
type Rule struct {
	ID string
	// Prefix is relative to the URL's, and empty if the rule covers all of that.
	Prefix string
	// Suffixes, if there are any, confine the rule to keys that end with one of them.
	Suffixes []string
	// Expires says that it deletes current objects, and Archives that it makes them unreadable.
	Expires, Archives bool
	// ToIntelligentTiering says that it moves objects to the class on which ArchiveTiers act.
	ToIntelligentTiering bool
	// OldVersionDays is how long it keeps what was deleted from a versioned bucket; 0 is for ever.
	OldVersionDays int
}

// settingsDriver is a driver whose store has lifecycle rules and versioning.
type settingsDriver interface {
	// lifecycle returns the lifecycle configuration as the store sent it.
	lifecycle(ctx context.Context) ([]byte, error)
	// archiveTiers returns the enabled Intelligent-Tiering configurations that select no tag.
	archiveTiers(ctx context.Context) ([]Rule, error)
	versioned(ctx context.Context) (bool, error)
}

// Rules returns the lifecycle rules of a bucket that Open returned. A folder has none. If the store will not tell, the
// error is ErrDenied or ErrUnsupported.
func Rules(ctx context.Context, b Bucket) ([]Rule, error) {
	s, settings := settingsOf(b)
	if settings == nil {
		return nil, nil
	}
	document, err := readSetting(ctx, s, settings.lifecycle)
	if reply, ok := errors.AsType[*refusal](err); ok && reply.code == "NoSuchLifecycleConfiguration" {
		return nil, nil
	}
	if err != nil || len(document) == 0 {
		return nil, err
	}
	all, err := parseLifecycle(document)
	return s.underPrefix(all), err
}

// RulesRight names the right that Rules needs.
func RulesRight(b Bucket) string {
	_, settings := settingsOf(b)
	if _, directory := settings.(*directoryDriver); directory {
		return "s3express:GetLifecycleConfiguration"
	}
	return "s3:GetLifecycleConfiguration"
}

// ArchiveTiers returns, as rules, the bucket's Intelligent-Tiering configurations, which make objects of that class
// unreadable once nobody has read them for months. It asks the store only if the URL's storage class or one of the
// given lifecycle rules puts objects in that class.
func ArchiveTiers(ctx context.Context, b Bucket, lifecycle []Rule) ([]Rule, error) {
	s, settings := settingsOf(b)
	moved := slices.ContainsFunc(lifecycle, func(rule Rule) bool { return rule.ToIntelligentTiering })
	if settings == nil || !moved && s.storageClass != intelligentTiering {
		return nil, nil
	}
	all, err := readSetting(ctx, s, settings.archiveTiers)
	return s.underPrefix(all), err
}

// Versioned reports whether a bucket that Open returned keeps the objects that are deleted from it.
func Versioned(ctx context.Context, b Bucket) (bool, error) {
	s, settings := settingsOf(b)
	if settings == nil {
		return false, nil
	}
	return readSetting(ctx, s, settings.versioned)
}

// Expiry reads the first byte of an object, and returns the store's announcement of when a lifecycle rule will delete
// it, or "" if there is none. Unlike Rules, it needs no right beyond reading the object.
func Expiry(ctx context.Context, b Bucket, key string) (expiry string, err error) {
	s, settings := settingsOf(b)
	if settings == nil {
		return "", b.ReadAt(ctx, key, make([]byte, 1), 0)
	}
	err = s.retry(ctx, metrics.Get, 0, func(ctx context.Context) error {
		got, err := s.driver.get(ctx, s.prefix+key, span{length: 1})
		if err != nil {
			return err
		}
		defer func() { _ = got.Close() }()
		expiry = got.expiry
		_, err = io.ReadFull(got, make([]byte, 1))
		return err
	})
	return expiry, err
}

// readSetting makes the attempts at one call. Stores that lack a call refuse it in many ways, so it counts every
// lasting refusal that has no other meaning as ErrUnsupported.
func readSetting[T any](ctx context.Context, s *store, call func(context.Context) (T, error)) (value T, err error) {
	err = s.retry(ctx, metrics.Get, 0, func(ctx context.Context) (err error) {
		value, err = call(ctx)
		return err
	})
	if _, refused := errors.AsType[*refusal](err); refused && !transient(err) &&
		!errors.Is(err, ErrDenied) && !errors.Is(err, ErrNoBucket) {
		err = fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	return value, err
}

// underPrefix returns the rules that reach the URL's prefix, with their own prefixes made relative to it.
func (s *store) underPrefix(all []Rule) []Rule {
	var ours []Rule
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
	return ours
}

// settingsOf returns the store behind b, and its driver if that has settings.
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
