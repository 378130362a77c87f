package bucket_test

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/tiering/bucket"
)

func TestEachHTTPRequestIsCounted(t *testing.T) {
	eachSDK(t, func(t *testing.T, urlOf func(endpoint, path string) string) {
		store := fakeS3(t)
		var requests atomic.Int64
		endpoint := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			store.ServeHTTP(w, r)
		}))
		set := metrics.New()
		b := open(t, urlOf(endpoint, bucketName)).Metered(set.Bucket)

		put(t, b, "key", []byte(strings.Repeat("x", 100)))
		listKeys(t, b, "", "")
		_, getErr := b.Get(t.Context(), "key")
		if err := errors.Join(getErr, b.ReadAt(t.Context(), "key", make([]byte, 7), 3),
			b.Delete(t.Context(), []string{"key", "other"})); err != nil {
			t.Fatal(err)
		}
		if _, err := b.Get(t.Context(), "key"); !errors.Is(err, bucket.ErrNotFound) {
			t.Fatal(err)
		}

		want := metrics.Totals{BucketPuts: 2, BucketGets: 3, BucketLists: 1, BucketDeletes: 1, BucketPutBytes: 100}
		if got := set.Totals(); got != want || requests.Load() != 7 {
			t.Errorf("the store saw %d requests and the totals are %+v, want 7 and %+v", requests.Load(), got, want)
		}
		samples := metricstest.Scrape(
			t,
			strings.TrimPrefix(serve(t, set.Handler(slog.New(slog.DiscardHandler))), "http://"),
		)
		for _, c := range []struct {
			name, operation string
			want            float64
		}{
			{"varve_bucket_errors_total", "put", 1},
			{"varve_bucket_errors_total", "get", 0},
			{"varve_bucket_bytes_total", "put", 100},
			{"varve_bucket_bytes_total", "get", 107},
			{"varve_bucket_request_duration_seconds_count", "get", 3},
		} {
			if got := samples.Sum(c.name, "operation", c.operation); got != c.want {
				t.Errorf("%s of %s is %g, want %g", c.name, c.operation, got, c.want)
			}
		}
	})
}
