package journalbuckets

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// deleteTimeout keeps a journal bucket that does not answer from holding up the collection of other garbage.
const deleteTimeout = 10 * time.Second

// Delete removes every copy that it can reach. A journal bucket that fails does not fail the call. That is noted in
// Postgres instead, so that garbage collection sweeps the bucket once it is back.
func (r router) Delete(ctx context.Context, keys []string) error {
	if err := r.Bucket.Delete(ctx, keys); err != nil {
		return err
	}
	keysOf := map[model.SessionID][]string{}
	for _, key := range keys {
		if writer, journal := writerOf(key); journal {
			keysOf[writer] = append(keysOf[writer], key)
		}
	}
	if len(keysOf) == 0 {
		return nil
	}
	rows, err := r.set.config.Store.OfSessions(ctx, slices.Collect(maps.Keys(keysOf)))
	if err != nil {
		return err
	}
	rowsOf := map[*place][]model.JournalBucket{}
	for _, row := range rows {
		p := r.set.placeOf(ctx, row)
		rowsOf[p] = append(rowsOf[p], row)
	}
	var deletes sync.WaitGroup
	failures := make(chan []model.JournalBucket, len(rowsOf))
	for p, rows := range rowsOf {
		var keys []string
		for _, row := range rows {
			keys = append(keys, keysOf[row.Session]...)
		}
		deletes.Go(func() {
			if !r.set.tryDelete(ctx, p, keys) {
				failures <- rows
			}
		})
	}
	deletes.Wait()
	for range len(failures) {
		if err := r.set.config.Store.NoteFailedDelete(ctx, <-failures); err != nil {
			return err
		}
	}
	return nil
}

// tryDelete reports whether the keys have left a journal bucket. It does not wait for a given bucket that is down,
// since Run finds out when that is back.
func (s *Set) tryDelete(ctx context.Context, p *place, keys []string) bool {
	if p.given && s.healthOf(p) != up {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, deleteTimeout)
	defer cancel()
	err := s.verify(limited, p)
	if err == nil {
		err = p.bucket.Delete(limited, keys)
	}
	if err != nil && ctx.Err() == nil {
		s.setHealth(p, err)
	}
	return err == nil
}
