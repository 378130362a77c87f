//go:build integration && linux

package compare

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// largestKept is the size above which the stand-in discards an object of records.
const largestKept = 4 << 10

// standIn takes the place of a bucket on other machines, which costs this one neither CPU nor disk. It receives journal
// objects and segments in full and discards them, and keeps all else in memory. A GET of what it has discarded fails as
// in an outage, so for a row that reads records back it keeps the latest of those too, unchecked.
type standIn struct {
	addr   string
	others http.Handler
	// ring is nil unless it keeps records.
	ring *ring

	mu sync.Mutex
	// records has a slot for each large object of records, whether or not it was discarded.
	records  map[string]slot
	requests map[harness.Kind]int
	// journal counts the requests for journal objects, and their bytes.
	journal report.Figures
}

func startStandIn(t testing.TB, keepsRecords bool) *standIn {
	memory := s3mem.New()
	must.Succeed(t, memory.CreateBucket(harness.BucketName))
	s := &standIn{
		others:  gofakes3.New(memory).Server(),
		records: map[string]slot{}, requests: map[harness.Kind]int{},
		journal: report.Figures{
			report.JournalPuts: 0, report.JournalPutMB: 0, report.JournalGets: 0, report.JournalGetMB: 0,
		},
	}
	if keepsRecords {
		s.ring = must.Get(sharedRing())(t)
	}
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
	object, isLarge := s.records[path]
	s.mu.Unlock()
	switch {
	case kind == harness.Put && holdsRecords && r.ContentLength > largestKept:
		if err := s.receive(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	case kind != harness.Get || !isLarge:
		s.others.ServeHTTP(w, r)
	case !s.ring.holds(object):
		http.Error(w, "the stand-in has discarded this object", http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(largeWrites{w}, r, "", time.Now(), bytes.NewReader(object.data))
	}
	if isJournalObject(path) {
		s.countJournalRequest(kind, r, w.Header())
	}
}

// largeWrites copies a body in large writes, where the server itself would take 32 KiB at a time.
type largeWrites struct{ http.ResponseWriter }

func (w largeWrites) ReadFrom(body io.Reader) (int64, error) {
	buffer := bufpool.Get(512 << 10)
	defer bufpool.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{w.ResponseWriter}, body, buffer)
}

func (s *standIn) receive(r *http.Request) (err error) {
	object := s.ring.take(r.ContentLength)
	if object.data != nil {
		_, err = io.ReadFull(r.Body, object.data)
	} else {
		buffer := bufpool.Get(512 << 10)
		defer bufpool.Put(buffer)
		// io.Discard itself would read 8 KiB at a time.
		_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, buffer)
	}
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.records[r.URL.Path] = object
	}
	return err
}

func (s *standIn) countJournalRequest(kind harness.Kind, r *http.Request, answer http.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch kind {
	case harness.Put:
		s.journal[report.JournalPuts]++
		s.journal[report.JournalPutMB] += float64(r.ContentLength) / 1e6
	case harness.Get:
		length, _ := strconv.ParseFloat(answer.Get("Content-Length"), 64) // An error's answer may have none.
		s.journal[report.JournalGets]++
		s.journal[report.JournalGetMB] += length / 1e6
	default:
	}
}

func (s *standIn) journalCounters() report.Figures {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.journal)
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
	s, data := startStandIn(t, false), bytes.Repeat([]byte("v"), 1<<20)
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
