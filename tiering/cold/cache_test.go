package cold

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/varvelog/varve/base/tasks"
)

func TestAValueIsRecycledOnlyOnceTheCacheItsLoadAndItsReadersAreDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loads := tasks.NewGroup()
		defer loads.Stop()
		var recycled []string
		c := newCache(entryOverhead+1, loads, func(value string) { recycled = append(recycled, value) })
		get := func(name string, arrival <-chan struct{}) *entry[string] {
			defer synctest.Wait()
			return c.get(place{key: name}, 1, 0, func(context.Context) (string, error) { <-arrival; return name, nil })
		}
		expect := func(want ...string) {
			t.Helper()
			if synctest.Wait(); !slices.Equal(recycled, want) {
				t.Fatalf("recycled %q, want %q", recycled, want)
			}
		}
		arrived, late := make(chan struct{}), make(chan struct{})
		close(arrived)

		first, second := get("read", arrived), get("read", arrived)
		get("loading", late).release() // The cache holds one entry, so each evicts the last.
		get("cached", arrived).release()
		first.release()
		expect()
		second.release()
		expect("read")
		close(late)
		expect("read", "loading")
		get("next", arrived).release()
		expect("read", "loading", "cached")
	})
}
