package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/varvelog/varve/compaction/catalog"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
	"github.com/varvelog/varve/tiering/tenancy"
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

var folders = []string{tenancy.Folder, catalog.Folder, segment.JournalFolder, segment.SegmentsFolder, segment.PacksFolder}

// checkSettings looks at the bucket's lifecycle rules and versioning. One that cannot be read is a warning too.
func checkSettings(ctx context.Context, b bucket.Bucket) []Warning {
	warnings := []Warning{}
	warn := func(kind WarningKind, format string, args ...any) {
		warnings = append(warnings, Warning{kind, fmt.Sprintf(format, args...)})
	}
	unread := func(setting, right string, err error) {
		if errors.Is(err, bucket.ErrDenied) {
			warn(Unchecked, "these credentials may not read the bucket's %s; allow them %s", setting, right)
		} else if err != nil {
			warn(Unchecked, "could not read the bucket's %s: %v", setting, err)
		}
	}

	rules, err := bucket.Rules(ctx, b)
	unread("lifecycle rules", "s3:GetLifecycleConfiguration", err)
	kept := "until a lifecycle rule removes noncurrent versions"
	for _, rule := range rules {
		if !slices.ContainsFunc(folders, func(folder string) bool {
			return strings.HasPrefix(folder, rule.Prefix) || strings.HasPrefix(rule.Prefix, folder)
		}) {
			continue
		}
		if rule.Expires {
			warn(Expiry, "the lifecycle rule %q deletes objects that the log still needs", rule.ID)
		}
		if rule.Archives {
			warn(Archive, "the lifecycle rule %q moves objects to a class from which brokers cannot read", rule.ID)
		}
		if rule.Prefix == "" && rule.OldVersionDays > 0 {
			kept = fmt.Sprintf("for %s, by the lifecycle rule %q", english.Plural(rule.OldVersionDays, "day", ""), rule.ID)
		}
	}

	versioned, err := bucket.Versioned(ctx, b)
	unread("versioning", "s3:GetBucketVersioning", err)
	if versioned {
		warn(Versioning, "deleted records stay readable and billed %s", kept)
	}
	return warnings
}
