//go:build integration

package faults

import (
	"bytes"
	"context"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"
)

// bucketFault is what a fault does to the requests that it picks.
type bucketFault struct {
	picks func(*http.Request) bool
	// harm answers in the store's place. It may call the store, and may wait for the fault to heal.
	harm func(w http.ResponseWriter, r *http.Request, store http.Handler, healed <-chan struct{})
}

// bucketProxy is one broker's way to the bucket.
type bucketProxy struct {
	addr                string
	journalPuts, harmed atomic.Int64

	mu          sync.Mutex
	bucketFault bucketFault
	healed      chan struct{}
}

func startBucketProxy(t testing.TB, target string) *bucketProxy {
	transport := &http.Transport{MaxIdleConnsPerHost: 32, DisableCompression: true}
	store := &httputil.ReverseProxy{
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: target})
			r.Out.Host = r.In.Host // the signature covers it
		},
	}
	s := &bucketProxy{healed: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isJournalPut(r) {
			s.journalPuts.Add(1)
		}
		s.mu.Lock()
		m, healed := s.bucketFault, s.healed
		s.mu.Unlock()
		if m.picks == nil || !m.picks(r) {
			store.ServeHTTP(w, r)
			return
		}
		s.harmed.Add(1)
		m.harm(w, r, store, healed)
	}))
	t.Cleanup(func() {
		s.heal()
		server.CloseClientConnections()
		server.Close()
		transport.CloseIdleConnections()
	})
	s.addr = server.Listener.Addr().String()
	return s
}

func (s *bucketProxy) set(m bucketFault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.healed)
	s.bucketFault, s.healed = m, make(chan struct{})
}

func (s *bucketProxy) heal() { s.set(bucketFault{}) }

// hangUp closes the connection after whatever has been flushed.
func hangUp(w http.ResponseWriter) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_ = conn.Close()
	}
}

func anyRequest(*http.Request) bool { return true }

func isPut(r *http.Request) bool { return r.Method == http.MethodPut }

func isJournalPut(r *http.Request) bool { return isPut(r) && strings.HasSuffix(r.URL.Path, ".journal") }

// isSegmentUpload picks the requests by which checkpoints and merges store segments, but not their indexes.
func isSegmentUpload(r *http.Request) bool {
	return (isPut(r) || r.Method == http.MethodPost) && strings.HasSuffix(r.URL.Path, ".log")
}

// halfOf picks about half of what picks does, so that requests overtake one another and some hedges get through.
func halfOf(picks func(*http.Request) bool) func(*http.Request) bool {
	return func(r *http.Request) bool { return picks(r) && rand.N(2) == 0 }
}

// isTransfer picks the PUTs and GETs of objects. It spares listings, since a checkpoint must list before it gets to a
// PUT.
func isTransfer(r *http.Request) bool {
	return isPut(r) || r.Method == http.MethodGet && !r.URL.Query().Has("list-type")
}

var unreachable = bucketFault{
	anyRequest,
	func(w http.ResponseWriter, _ *http.Request, _ http.Handler, _ <-chan struct{}) {
		hangUp(w)
	},
}

var failCheckpoints = bucketFault{isSegmentUpload, unreachable.harm}

var slowDown = bucketFault{anyRequest, func(w http.ResponseWriter, _ *http.Request, _ http.Handler, _ <-chan struct{}) {
	w.WriteHeader(http.StatusServiceUnavailable)
	_, _ = io.WriteString(w, "<Error><Code>SlowDown</Code></Error>")
}}

var stall = bucketFault{
	anyRequest,
	func(w http.ResponseWriter, r *http.Request, store http.Handler, healed <-chan struct{}) {
		<-healed
		store.ServeHTTP(w, r)
	},
}

// slowPut takes long enough for the pipelined producer to give up, connect again and write on.
var slowPut = bucketFault{
	halfOf(isJournalPut),
	func(w http.ResponseWriter, r *http.Request, store http.Handler, _ <-chan struct{}) {
		time.Sleep(shortTimeout + 2*burstPause)
		store.ServeHTTP(w, r)
	},
}

// losePut takes a PUT's body, and neither stores it nor answers.
var losePut = bucketFault{
	halfOf(isPut),
	func(w http.ResponseWriter, r *http.Request, _ http.Handler, healed <-chan struct{}) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-healed
		hangUp(w)
	},
}

// latePuts holds PUTs that have failed for their brokers, and are still on their way to the store.
type latePuts struct {
	mu      sync.Mutex
	pending []func() (status int)
}

// delay is the harm that adds a PUT.
func (l *latePuts) delay(w http.ResponseWriter, r *http.Request, store http.Handler, _ <-chan struct{}) {
	defer hangUp(w)
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	late := r.Clone(context.Background())
	late.Body = io.NopCloser(bytes.NewReader(body))
	l.pending = append(l.pending, func() int {
		answer := httptest.NewRecorder()
		store.ServeHTTP(answer, late)
		return answer.Code
	})
}

// take removes the PUTs that are pending, and returns a function that has the store take them.
func (l *latePuts) take(t testing.TB) (land func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	puts := l.pending
	l.pending = nil
	return func() {
		for _, put := range puts {
			// The store rightly refuses a conditional PUT that has been repeated meanwhile.
			if status := put(); status != http.StatusOK && status != http.StatusPreconditionFailed {
				t.Errorf("the store answered a late PUT with status %d", status)
			}
		}
	}
}

var losePutReply = bucketFault{
	isPut,
	func(w http.ResponseWriter, r *http.Request, store http.Handler, _ <-chan struct{}) {
		store.ServeHTTP(httptest.NewRecorder(), r)
		hangUp(w)
	},
}

// cutBody lets through half of a PUT's body, or of the answer to a GET.
var cutBody = bucketFault{
	isTransfer,
	func(w http.ResponseWriter, r *http.Request, store http.Handler, _ <-chan struct{}) {
		if isPut(r) {
			r.Body = io.NopCloser(
				io.MultiReader(io.LimitReader(r.Body, r.ContentLength/2), iotest.ErrReader(io.ErrUnexpectedEOF)),
			)
		}
		answer := httptest.NewRecorder()
		store.ServeHTTP(answer, r)
		if !isPut(r) {
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = w.Write(answer.Body.Bytes()[:answer.Body.Len()/2])
			_ = http.NewResponseController(w).Flush()
		}
		hangUp(w)
	},
}
