package compaction_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/compaction"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

const fourDays = 4 * 24 * time.Hour

// agedBucket lists every object as four days older than it is.
type agedBucket struct{ bucket.Bucket }

func (b agedBucket) List(ctx context.Context, prefix, startAfter string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		for object, err := range b.Bucket.List(ctx, prefix, startAfter) {
			if object.Modified = object.Modified.Add(-fourDays); !yield(object, err) {
				return
			}
		}
	}
}

func fourDaysLater(c *compaction.Config) { c.Bucket = agedBucket{c.Bucket} }

// endedAgo fences a session whose last lease ran out that long ago.
func (r *fixture) endedAgo(w *worker, ago time.Duration) {
	r.Exec(`UPDATE sessions SET fenced = true, lease_expires = now() - $2::interval WHERE id = $1`, w.session.ID(), ago)
}

func TestGarbageWaitsOutTheGraceAndTheBindingCheck(t *testing.T) {
	var refusal error
	r := newFixture(t, func(c *compaction.Config) {
		c.Grace, c.CheckBinding = time.Hour, func(context.Context) error { return refusal }
	})
	r.create("events", 1, "retention.bytes=0")
	r.write("events", "a=1")
	keys := r.keys(segment.SegmentsFolder)
	r.run(r.Expire, r.Collect)
	// The broker may have queued an old catalog too.
	r.Exec(
		`UPDATE garbage SET queued_at = queued_at - interval '1 hour' WHERE starts_with(key, $1)`,
		segment.SegmentsFolder,
	)
	refusal = binding.ErrMismatch
	must.Equal(t, "the refusal is passed on", true, errors.Is(r.Collect(t.Context()), refusal))
	must.Equal(t, "calls", 0, len(r.calls.Calls()))

	refusal = nil
	r.Exec(`UPDATE garbage SET claimed_until = now()`)
	r.run(r.Collect)
	must.Equal(
		t,
		"deletes, the index first",
		[]buckettest.Call{
			{Op: buckettest.Delete, Key: keys[0]},
			{Op: buckettest.Delete, Key: segment.DataKeyOf(keys[0])},
		},
		r.calls.Calls(),
	)
}

// Race: a paused writer commits an object that was just swept as an orphan.
func TestAPausedWriterCannotCommitASweptOrphan(t *testing.T) {
	t.Parallel()
	for name, fenced := range map[string]bool{"fenced": true, "unfenced": false} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, fourDaysLater)
			r.create("events", 1)
			want := r.writeSegments("events", 8, "v")
			r.endWindow()
			paused := r.newWorker()
			r.endedAgo(r.newWorker(), fourDays)
			var afterSweep []string
			sweep := sync.OnceFunc(func() {
				r.endedAgo(paused, fourDays)
				r.Exec(`UPDATE sessions SET fenced = $2 WHERE id = $1`, paused.session.ID(), fenced)
				r.run(r.SweepOrphans, r.Collect)
				afterSweep = r.keys(segment.SegmentsFolder)
			})
			paused.calls.After(func(_ context.Context, call buckettest.Call) error {
				if call.Op == buckettest.Put && strings.HasSuffix(call.Key, ".index") {
					sweep()
				}
				return nil
			})
			err := paused.Rewrite(t.Context())
			must.Equal(t, "the swap is refused", fenced, errors.Is(err, model.ErrFenced))
			must.Equal(t, "objects after the sweep", map[bool]int{true: 16, false: 18}[fenced], len(afterSweep))
			r.expect("events", want...)
		})
	}
}

// Race: a database restored from a backup sweeps everything newer.
func TestObjectsThatTheDatabaseCannotAccountForStay(t *testing.T) {
	r := newFixture(t, fourDaysLater)
	r.create("events", 1)
	r.write("events", "a=1")
	crashed, backedUp := r.newWorker(), r.newWorker()
	r.endedAgo(crashed, fourDays)
	r.endedAgo(backedUp, fourDays+time.Hour)
	ofCrashed := segment.NewKeys(crashed.session.ID())
	journaled := ofCrashed.Journal()
	r.Crash()
	r.Exec(`UPDATE sessions SET lease_expires = now() - $1::interval WHERE node_id IS NOT NULL`, fourDays)
	r.Exec(`INSERT INTO journal (session, format, partition_ids, base_offsets, end_offsets, sizes, object_key)
	        VALUES ($1, 1, '{1}', '{1}', '{2}', '{1}', $2)`, crashed.session.ID(), journaled)
	staying := append(
		r.keys(segment.SegmentsFolder),
		journaled,
		segment.NewKeys(backedUp.session.ID()).Pack(time.Now()),
		segment.NewKeys(uuid.New()).Journal(),
		"packs/notes.txt",
	)
	for _, key := range append(staying[2:], ofCrashed.Journal(), ofCrashed.Pack(time.Now())) {
		r.put(key, []byte("x"))
	}

	r.run(r.SweepOrphans, r.Collect)
	must.Equal(t, "objects", slices.Sorted(slices.Values(staying)),
		slices.Concat(r.keys(segment.JournalFolder), r.keys(segment.PacksFolder), r.keys(segment.SegmentsFolder)))
	calls := len(r.calls.Calls())
	r.run(r.SweepOrphans)
	must.Equal(t, "calls with no session fenced since", calls, len(r.calls.Calls()))
}

func TestARecentlyFencedSessionIsNotSweptYet(t *testing.T) {
	r := newFixture(t)
	r.endedAgo(r.newWorker(), 24*time.Hour)
	r.run(r.SweepOrphans)
	must.Equal(t, "calls", 0, len(r.calls.Calls()))
}
