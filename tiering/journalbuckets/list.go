package journalbuckets

import (
	"context"
	"iter"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// Object is an entry of a journal bucket's listing. Its Writer is zero if no session can have written it.
type Object struct {
	model.ListedObject
	Size int64
}

// Pages lists the journal objects in a journal bucket, in any order and up to size at a time. An error is the last
// thing that it yields.
func Pages(ctx context.Context, b bucket.Bucket, size int) iter.Seq2[[]Object, error] {
	return func(yield func([]Object, error) bool) {
		var page []Object
		for object, err := range bucket.Walk(ctx, b, segment.JournalFolder) {
			if err != nil {
				yield(nil, err)
				return
			}
			listed := model.ListedObject{Key: object.Key, DataKey: object.Key, Modified: object.Modified}
			listed.Writer, _ = writerOf(object.Key)
			if page = append(page, Object{listed, object.Size}); len(page) == size {
				if !yield(page, nil) {
					return
				}
				page = nil
			}
		}
		if len(page) > 0 {
			yield(page, nil)
		}
	}
}
