//go:build integration

package faults

import (
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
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
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".journal") {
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
