package restore

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/journalbuckets"
)

const pageKeys = 1000

// journalBucket is a journal bucket of the old cluster. Only the lost database knew of it, so the operator names it.
type journalBucket struct {
	journalbuckets.Opened
	id uuid.UUID
}

// identifyJournalBuckets fails unless each bucket has the cluster's marker.
func identifyJournalBuckets(
	ctx context.Context, given []journalbuckets.Opened, cluster uuid.UUID,
) (found []journalBucket, err error) {
	for _, b := range given {
		ids, err := binding.JournalBucketIDs(ctx, b.Bucket, cluster)
		if err != nil {
			return nil, fmt.Errorf("--journal-bucket: %w (a restore takes no records from it, so it may be left out)",
				bucket.Explain(b.URL, err))
		}
		// Without a marker, no broker has put anything in it.
		if len(ids) > 0 {
			found = append(found, journalBucket{b, ids[0]})
		}
	}
	return found, nil
}

// reviewJournalBuckets makes leftovers of the old journal's objects in the journal buckets, and tells the new database
// where they are.
func (r *rebuild) reviewJournalBuckets(ctx context.Context) error {
	for _, b := range r.journalBuckets {
		present, writers := map[string]bool{}, map[model.SessionID]bool{}
		for page, err := range journalbuckets.Pages(ctx, b.Bucket, pageKeys) {
			if err != nil {
				return bucket.Explain(b.URL, err)
			}
			for _, object := range page {
				present[object.Key], writers[object.Writer] = true, true
			}
		}
		before := len(r.result.Leftovers)
		if r.noteLeftovers(present); len(r.result.Leftovers) == before {
			// If the objects are to stay, the database must not know where they are, or it would sweep them.
			continue
		}
		delete(writers, model.SessionID{})
		for writer := range writers {
			row := model.JournalBucket{Session: writer, ID: b.id, URL: b.URL}
			r.result.JournalBuckets = append(r.result.JournalBuckets, row)
		}
	}
	return nil
}
