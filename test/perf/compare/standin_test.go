//go:build integration && linux

package compare

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// largestKept is the size above which the stand-in discards an object of records.
const largestKept = 4 << 10

// standIn takes the place of a bucket on other machines, which costs this one neither CPU nor disk. It receives journal
// objects and segments in full and discards them, and keeps all else in memory. A GET of what it has discarded fails as
// in an outage, so it serves only rows that read nothing back.
type standIn struct {
	addr string
	kept http.Handler

	mu        sync.Mutex
	discarded map[string]bool
	requests  map[harness.Kind]int
}

func startStandIn(t testing.TB) *standIn {
	memory := s3mem.New()
	must.Succeed(t, memory.CreateBucket(harness.BucketName))
	s := &standIn{kept: gofakes3.New(memory).Server(), discarded: map[string]bool{}, requests: map[harness.Kind]int{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.addr = server.Listener.Addr().String()
	return s
}

func isJournalObject(path string) bool { return strings.Contains(path, "/"+segment.JournalFolder) }

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, kind := r.URL.Path, harness.KindOf(r)
	holdsRecords := isJournalObject(path) || strings.HasSuffix(path, ".log")
	s.mu.Lock()
	s.requests[kind]++
	if kind == harness.Put && holdsRecords && r.ContentLength > largestKept {
		s.discarded[path] = true
	}
	discarded := s.discarded[path]
	s.mu.Unlock()
	switch {
	case discarded && kind == harness.Put:
		buffer := bufpool.Get(512 << 10)
		defer bufpool.Put(buffer)
		// io.Discard itself would read 8 KiB at a time.
		if _, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, buffer); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	case discarded && kind == harness.Get:
		http.Error(w, "the stand-in has discarded this object", http.StatusServiceUnavailable)
	default:
		s.kept.ServeHTTP(w, r)
	}
}

// Requests returns how many requests of each kind have arrived.
func (s *standIn) Requests() map[harness.Kind]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.requests)
}

func TestTheStandInDiscardsOnlyRecordsAndCountsEverything(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", harness.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", harness.SecretKey)
	s, data := startStandIn(t), bytes.Repeat([]byte("v"), 1<<20)
	b := must.Get(bucket.Open(t.Context(), harness.DriverMinIO.URL(s.addr, harness.BucketName)))(t)
	objects := map[string]bool{segment.JournalFolder + "a": false, "packs/a.log": false, "packs/a.index": true}
	for key, kept := range objects {
		must.Succeed(t, b.Put(t.Context(), key, bucket.BytesBody(data)))
		got, err := b.Get(t.Context(), key)
		if kept != (err == nil) || kept != bytes.Equal(got, data) || errors.Is(err, bucket.ErrNotFound) {
			t.Errorf("%s gave back %d bytes and %v", key, len(got), err)
		}
	}
	if got := s.Requests(); got[harness.Put] != len(objects) || got[harness.Get] < len(objects) {
		t.Errorf("counted %v, want 3 PUTs and at least 3 GETs", got)
	}
}
