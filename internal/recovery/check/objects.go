package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/journalbuckets"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	pageKeys = 5000
	// Every key that Varve writes sorts below this.
	lastKey = "\x7f"
	// A live session's object may be this old and still on its way to a commit.
	uploadTime = time.Hour
)

// checkObjects compares the bucket's listing with the keys that the database knows, a page at a time.
func (c *checker) checkObjects(ctx context.Context) error {
	var page []bucket.Object
	after := ""
	for object, err := range c.bucket.List(ctx, "", "") {
		if err != nil {
			return err
		}
		c.report.Objects, c.report.Bytes = c.report.Objects+1, c.report.Bytes+object.Size
		if strings.HasPrefix(object.Key, binding.Folder) {
			continue
		}
		page = append(page, object)
		if len(page) >= pageKeys && utf8.ValidString(object.Key) && object.Key < lastKey {
			if err := c.checkPage(ctx, page, after, object.Key); err != nil {
				return err
			}
			page, after = page[:0], object.Key
		}
	}
	return c.checkPage(ctx, page, after, lastKey)
}

func (c *checker) checkPage(ctx context.Context, page []bucket.Object, after, last string) error {
	// Sessions are read before references, because a session that had ended by then cannot add a reference.
	live, err := c.store.Recovery.LiveSessions(ctx)
	if err != nil {
		return err
	}
	references, err := c.store.Recovery.References(ctx, after, last)
	if err != nil {
		return err
	}
	sizes, known := map[string]int64{}, map[string]bool{}
	for _, object := range page {
		sizes[object.Key] = object.Size
	}
	var suspects []model.Reference
	for _, r := range references {
		known[r.Key] = true
		size, listed := sizes[r.Key]
		if r.Needed && (!listed || size < max(r.Size, 0)) && !strings.HasPrefix(r.Key, catalog.Folder) {
			suspects = append(suspects, r)
		}
	}
	if err := c.confirmMissing(ctx, suspects); err != nil {
		return err
	}
	unknown := slices.DeleteFunc(page, func(o bucket.Object) bool {
		writtenBy := func(id model.SessionID) bool { return strings.Contains(o.Key, id.String()) }
		return known[o.Key] || time.Since(o.Modified) < uploadTime && slices.ContainsFunc(live, writtenBy)
	})
	return c.confirmOrphans(ctx, journalbuckets.Opened{Bucket: c.bucket}, unknown)
}

// confirmMissing reads the last byte of each object that the listing lacks or shows too short, since the object may be
// newer than the listing.
func (c *checker) confirmMissing(ctx context.Context, suspects []model.Reference) error {
	readLastByte := func(ctx context.Context, r model.Reference) (struct{}, error) {
		return struct{}{}, c.bucket.ReadAt(ctx, r.Key, make([]byte, min(uint64(r.Size), 1)), max(r.Size-1, 0))
	}
	for r := range inflight.Map(ctx, width, slices.Values(suspects), readLastByte) {
		if r.Err == nil {
			continue
		}
		if !segment.IsDamage(r.Err) {
			return r.Err
		}
		kind, detail := Missing, "the object is not in the bucket"
		if errors.Is(r.Err, bucket.ErrShort) {
			kind, detail = Corrupt, fmt.Sprintf("the object has fewer than its %d bytes", max(r.In.Size, 1))
		}
		dataKey := segment.DataKeyOf(r.In.Key)
		spans, err := c.store.Recovery.SpansIn(ctx, dataKey)
		if err != nil {
			return err
		}
		c.absent[dataKey] = true
		for _, span := range spans {
			c.add(kind, span, r.In.Key, detail)
		}
	}
	return nil
}

// confirmOrphans reports the unknown objects that are still there. Garbage collection may have deleted some since the
// listing. The main bucket is given without a URL.
func (c *checker) confirmOrphans(ctx context.Context, in journalbuckets.Opened, unknown []bucket.Object) error {
	isGone := func(ctx context.Context, o bucket.Object) (bool, error) {
		return errors.Is(in.Bucket.ReadAt(ctx, o.Key, make([]byte, 1), 0), bucket.ErrNotFound), nil
	}
	for r := range inflight.Map(ctx, width, slices.Values(unknown), isGone) {
		if gone := r.Out; !gone {
			c.report.Orphans = append(c.report.Orphans, Orphan{r.In.Key, r.In.Size, r.In.Modified.UTC(), in.URL})
		}
	}
	return ctx.Err()
}

func (c *checker) checkCatalog(ctx context.Context) error {
	before, err := c.store.Catalogs.Status(ctx)
	if err != nil || before.Key == "" {
		return err
	}
	object, failure := c.bucket.Get(ctx, before.Key)
	if failure != nil && !segment.IsDamage(failure) {
		return failure
	}
	if failure == nil {
		if _, failure = catalog.Decode(object); failure == nil {
			return nil
		}
	}
	after, err := c.store.Catalogs.Status(ctx)
	if err == nil && after.Key == before.Key {
		c.add(kindOf(failure), model.Span{Partition: -1, Base: -1}, before.Key,
			failure.Error()+"; any change to a topic or to a group's offsets writes a new catalog")
	}
	return err
}

func kindOf(failure error) Kind {
	if errors.Is(failure, bucket.ErrNotFound) {
		return Missing
	}
	return Corrupt
}
