package check

import (
	"context"
	"slices"

	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/journalbuckets"
)

// Unreachable is the kind of warning for a journal bucket that cannot be checked. It is no damage by itself, since
// other buckets have copies of its objects.
const Unreachable bucketcheck.WarningKind = "unreachable"

// checkJournalBuckets looks at the settings and the orphans of each journal bucket that the database knows. Whether the
// journal's objects exist is for checkObjects, which reads them wherever they are.
func (c *checker) checkJournalBuckets(ctx context.Context) error {
	rows, err := c.store.JournalBuckets.All(ctx)
	if err != nil {
		return err
	}
	var checked []string
	for _, rows := range journalbuckets.ByBucket(rows) {
		reached, err := c.journalBuckets.Reach(ctx, rows)
		if err != nil {
			c.report.Warnings = append(c.report.Warnings, bucketcheck.Warning{Kind: Unreachable, Detail: err.Error()})
		} else if !slices.Contains(checked, reached.URL) {
			checked = append(checked, reached.URL)
			if err := c.checkJournalBucket(ctx, reached); err != nil {
				return bucket.Explain(reached.URL, err)
			}
		}
	}
	return nil
}

func (c *checker) checkJournalBucket(ctx context.Context, b journalbuckets.Opened) error {
	warnings, err := bucketcheck.Inspect(ctx, b.Bucket)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		warning.Detail = "journal bucket " + b.URL + ": " + warning.Detail
		c.report.Warnings = append(c.report.Warnings, warning)
	}
	for page, err := range journalbuckets.Pages(ctx, b.Bucket, pageKeys) {
		if err == nil {
			err = c.checkJournalPage(ctx, b, page)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkJournalPage(ctx context.Context, b journalbuckets.Opened, page []journalbuckets.Object) error {
	listed, objects := make([]model.ListedObject, len(page)), map[string]bucket.Object{}
	for i, o := range page {
		c.report.Objects, c.report.Bytes = c.report.Objects+1, c.report.Bytes+o.Size
		listed[i], objects[o.Key] = o.ListedObject, bucket.Object{Key: o.Key, Size: o.Size, Modified: o.Modified}
	}
	unreferenced, err := c.store.Garbage.UnreferencedObjects(ctx, listed)
	if err != nil {
		return err
	}
	var unknown []bucket.Object
	for _, o := range unreferenced {
		if live := o.Known && !o.Fenced; !live || o.Age >= uploadTime {
			unknown = append(unknown, objects[o.Key])
		}
	}
	return c.confirmOrphans(ctx, b, unknown)
}
