package restore

import (
	"context"
	"fmt"
	"slices"

	"github.com/varvelog/varve/tiering/segment"
)

// reviewObjects lists the bucket once more, to make sure that the objects of the plan are still there, and to find the
// leftovers.
func (r *rebuild) reviewObjects(ctx context.Context) error {
	present := map[string]bool{}
	for _, folder := range segment.Folders() {
		for object, err := range r.bucket.List(ctx, folder, "") {
			if err != nil {
				return err
			}
			present[object.Key] = true
		}
	}
	// An old broker may have begun a batch of deletes before the marker.
	for _, object := range r.result.Objects {
		if !present[object.Key] || !present[object.IndexKey] {
			return fmt.Errorf("%q was deleted during the restore: stop the old brokers", object.Key)
		}
	}
	r.noteLeftovers(present)
	return nil
}

// noteLeftovers finds the objects that no database will refer to again: the old journal's, and data whose index was
// never written or is already deleted. If anything is damaged they all stay, since one may be the only copy of what is
// missing.
func (r *rebuild) noteLeftovers(present map[string]bool) {
	hasGaps := func(p Partition) bool { return len(p.Gaps) > 0 }
	if len(r.report.Unreadable) > 0 || slices.ContainsFunc(r.report.Partitions, hasGaps) {
		return
	}
	for key := range present {
		_, ours := segment.WriterOf(key)
		unindexed := segment.DataKeyOf(key) == key && !present[segment.IndexKey(key)]
		// A journal object has no index either.
		if ours && unindexed {
			r.result.Leftovers = append(r.result.Leftovers, key)
		}
	}
}
