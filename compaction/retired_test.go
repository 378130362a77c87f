package compaction_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

// Race: a restore retires the database during a compaction, and may lack the record that replaces a value.
func TestARetiredDatabaseUploadsNoCompaction(t *testing.T) {
	r := newFixture(t)
	r.createTable()
	r.write("table", "k=kept")
	r.write("table", "k=lost")
	retiring := must.Get(binding.Markers(t.Context(), r.Bucket))(t)[0]
	retiring.Incarnation++
	r.calls.Before(func(ctx context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Read && strings.HasSuffix(call.Key, ".log") {
			return retiring.Write(ctx, r.Bucket)
		}
		return nil
	})
	if err := r.Rewrite(t.Context()); !errors.Is(err, binding.ErrMismatch) {
		t.Errorf("the compaction ended with %v", err)
	}
	must.Equal(t, "PUTs", 0, r.calls.Count(buckettest.Put))
}
