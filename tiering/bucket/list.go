package bucket

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/varvelog/varve/base/metrics"
)

func (s *store) List(ctx context.Context, prefix, startAfter string) iter.Seq2[Object, error] {
	if s.unordered {
		return s.listSorted(ctx, prefix, startAfter)
	}
	return s.listPages(ctx, prefix, startAfter)
}

// Walk yields the objects in a folder, which is empty or ends with a slash, in any order. Unlike List, it holds only
// one page of a directory bucket in memory.
func Walk(ctx context.Context, b Bucket, folder string) iter.Seq2[Object, error] {
	if s, ok := b.(*store); ok {
		return s.listPages(ctx, folder, "")
	}
	return b.List(ctx, folder, "")
}

// listSorted is List for a store that lists only whole folders, from their start and in no order.
func (s *store) listSorted(ctx context.Context, prefix, startAfter string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		var objects []Object
		for object, err := range s.listPages(ctx, prefix[:strings.LastIndexByte(prefix, '/')+1], "") {
			if err != nil {
				yield(Object{}, err)
				return
			}
			if strings.HasPrefix(object.Key, prefix) && object.Key > startAfter {
				objects = append(objects, object)
			}
		}
		slices.SortFunc(objects, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
		for _, object := range objects {
			if !yield(object, nil) {
				return
			}
		}
	}
}

// listPages yields objects as the store lists them.
func (s *store) listPages(ctx context.Context, prefix, startAfter string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		request := listRequest{prefix: s.prefix + prefix}
		if startAfter != "" {
			request.startAfter = s.prefix + startAfter
		}
		after := request.startAfter
		for more := true; more; {
			var page listPage
			err := s.retry(ctx, metrics.List, 0, func(ctx context.Context) (err error) {
				page, err = s.driver.list(ctx, request)
				return err
			})
			more = page.nextToken != ""
			if err == nil && more && page.nextToken == request.token {
				err = errors.New("the store names the same page again and again")
			}
			if err != nil {
				yield(Object{}, fmt.Errorf("list %q: %w", prefix, err))
				return
			}
			request = listRequest{prefix: request.prefix, token: page.nextToken}
			for _, object := range page.objects {
				if !s.unordered && object.Key <= after {
					yield(Object{}, fmt.Errorf("list %q: the store does not list keys in order: %q follows %q",
						prefix, object.Key, after))
					return
				}
				after = object.Key
				object.Key = strings.TrimPrefix(object.Key, s.prefix)
				// Consoles make a "folder" as an empty object whose key ends with a slash.
				if !strings.HasSuffix(after, "/") && !yield(object, nil) {
					return
				}
			}
		}
	}
}
