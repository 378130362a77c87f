// Package bucketcheck finds out whether a bucket will keep Varve's objects and give them back. A broker asks once, at
// its start, and "varve check" asks each time that it runs.
package bucketcheck

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// WarningKind is a way in which a bucket's settings work against Varve.
type WarningKind string

// The kinds of warning.
const (
	Expiry     WarningKind = "expiry"
	Archive    WarningKind = "archive"
	Versioning WarningKind = "versioning"
	Unchecked  WarningKind = "unchecked"
)

// Warning is a setting of the bucket that its owner should know of.
type Warning struct {
	Kind   WarningKind `json:"kind"`
	Detail string      `json:"detail"`
}

// LosesRecords reports whether the setting will take objects that the log needs.
func (w Warning) LosesRecords() bool { return w.Kind == Expiry || w.Kind == Archive }

// Require returns an error, which says what to do, unless the bucket can be listed and read and has no setting that
// loses records. It logs the other warnings. The cluster's marker must be in the bucket.
func Require(ctx context.Context, b bucket.Bucket, logger *slog.Logger) error {
	warnings, err := Inspect(ctx, b)
	if err != nil {
		return err
	}
	var losses []string
	for _, warning := range warnings {
		if warning.LosesRecords() {
			losses = append(losses, warning.Detail)
		} else {
			logger.Warn("take note of the bucket's settings", "kind", warning.Kind, "detail", warning.Detail)
		}
	}
	if len(losses) > 0 {
		return fmt.Errorf("%s; remove that from the bucket or keep it off this prefix, "+
			"and let each topic's retention.ms say how long records stay", strings.Join(losses, ", and "))
	}
	return nil
}

// Inspect reads the cluster's marker back, and looks at the bucket's lifecycle rules and versioning. An error means
// that objects cannot be listed or read, or that the store failed and may answer another time.
//
// Settings that the store will not show are only a warning, because some stores lack the call and some kinds of
// credentials cannot be given the right. Whether the store announces an expiry for the marker then shows whether a rule
// deletes objects.
func Inspect(ctx context.Context, b bucket.Bucket) ([]Warning, error) {
	i := &inspection{bucket: b, warnings: []Warning{}}
	for _, step := range []func(context.Context) error{i.readMarker, i.checkRules, i.checkArchiveTiers} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	i.checkVersioning(ctx)
	return i.warnings, nil
}

type inspection struct {
	bucket   bucket.Bucket
	warnings []Warning
	// markerKey is the key of the marker that was read, and markerExpiry when the store says that it will delete it.
	markerKey, markerExpiry string
	// rules are the lifecycle rules that reach Varve's objects.
	rules []bucket.Rule
}

func (i *inspection) warn(kind WarningKind, format string, args ...any) {
	// A rule with several prefixes is found once for each.
	if warning := (Warning{kind, fmt.Sprintf(format, args...)}); !slices.Contains(i.warnings, warning) {
		i.warnings = append(i.warnings, warning)
	}
}

// readMarker reads the newest marker. A denial is quoted and not wrapped, so that bucket.Explain keeps this advice,
// which is more exact than its own.
func (i *inspection) readMarker(ctx context.Context) error {
	for object, err := range i.bucket.List(ctx, binding.Folder+"v", "") {
		if errors.Is(err, bucket.ErrDenied) {
			return fmt.Errorf("these credentials may not list the bucket (%s); allow them s3:ListBucket", err.Error())
		}
		if err != nil {
			return err
		}
		i.markerKey = object.Key
	}
	if i.markerKey == "" {
		return errors.New("the bucket does not list the cluster's marker, so it would not list records either")
	}
	var err error
	i.markerExpiry, err = bucket.Expiry(ctx, i.bucket, i.markerKey)
	if errors.Is(err, bucket.ErrDenied) {
		return fmt.Errorf("these credentials may not read the object %q (%s), so they could not read records back; "+
			"allow them s3:GetObject on the prefix and, with SSE-KMS, kms:Decrypt on the key", i.markerKey, err.Error())
	}
	if err != nil {
		return fmt.Errorf("read back %q: %w", i.markerKey, err)
	}
	return nil
}

func (i *inspection) checkRules(ctx context.Context) error {
	rules, err := bucket.Rules(ctx, i.bucket)
	if withheld(err) {
		i.warnUnread("lifecycle rules", bucket.RulesRight(i.bucket), err)
		if i.markerExpiry != "" {
			i.warn(Expiry, "a lifecycle rule deletes objects that the log still needs (%s)", i.markerExpiry)
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the lifecycle rules: %w", err)
	}
	i.rules = slices.DeleteFunc(rules, i.missesAllKeys)
	for _, rule := range i.rules {
		if rule.Expires {
			i.warn(Expiry, "the lifecycle rule %q deletes objects that the log still needs", rule.ID)
		}
		if rule.Archives {
			i.warn(Archive, "the lifecycle rule %q moves objects to a class from which brokers cannot read", rule.ID)
		}
	}
	return nil
}

func (i *inspection) checkArchiveTiers(ctx context.Context) error {
	tiers, err := bucket.ArchiveTiers(ctx, i.bucket, i.rules)
	if withheld(err) {
		i.warnUnread("Intelligent-Tiering configurations", "s3:GetIntelligentTieringConfiguration", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the Intelligent-Tiering configurations: %w", err)
	}
	for _, tier := range slices.DeleteFunc(tiers, i.missesAllKeys) {
		i.warn(Archive, "the Intelligent-Tiering configuration %q moves objects to a tier "+
			"from which brokers cannot read", tier.ID)
	}
	return nil
}

// checkVersioning cannot fail, since versioning loses no record.
func (i *inspection) checkVersioning(ctx context.Context) {
	versioned, err := bucket.Versioned(ctx, i.bucket)
	if err != nil {
		i.warnUnread("versioning", "s3:GetBucketVersioning", err)
	}
	if !versioned {
		return
	}
	kept := "until a lifecycle rule removes noncurrent versions"
	for _, rule := range i.rules {
		if rule.Prefix == "" && len(rule.Suffixes) == 0 && rule.OldVersionDays > 0 {
			days := english.Plural(rule.OldVersionDays, "day", "")
			kept = fmt.Sprintf("for %s, by the lifecycle rule %q", days, rule.ID)
		}
	}
	i.warn(Versioning, "deleted records stay readable and billed %s", kept)
}

// withheld reports whether the store will not show a setting, however often it is asked.
func withheld(err error) bool {
	return errors.Is(err, bucket.ErrDenied) || errors.Is(err, bucket.ErrUnsupported)
}

func (i *inspection) warnUnread(setting, right string, err error) {
	if errors.Is(err, bucket.ErrDenied) {
		i.warn(Unchecked, "these credentials may not read the bucket's %s; allow them %s", setting, right)
	} else {
		i.warn(Unchecked, "could not read the bucket's %s: %v", setting, err)
	}
}

// missesAllKeys reports whether a rule can match no key that Varve writes; docs/format/bucket.md lists those.
func (i *inspection) missesAllKeys(rule bucket.Rule) bool {
	folders := append(segment.Folders(), binding.Folder, catalog.Folder)
	inFolder := slices.ContainsFunc(folders, func(folder string) bool {
		return strings.HasPrefix(folder, rule.Prefix) || strings.HasPrefix(rule.Prefix, folder)
	})
	if !inFolder || len(rule.Suffixes) == 0 {
		return !inFolder
	}
	for _, ending := range []string{i.markerKey, ".catalog", ".journal", ".log", ".index"} {
		for _, suffix := range rule.Suffixes {
			if strings.HasSuffix(ending, suffix) || strings.HasSuffix(suffix, ending) {
				return false
			}
		}
	}
	return true
}
