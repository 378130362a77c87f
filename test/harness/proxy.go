package harness

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"
)

// Kind is a kind of request to the bucket.
type Kind string

// The kinds of request that a BucketProxy tells apart.
const (
	Put    Kind = "PUT"
	Get    Kind = "GET"
	List   Kind = "LIST"
	Delete Kind = "DELETE"
	Other  Kind = "OTHER"
)

// request is what a proxy remembers. The key of a listing is its prefix; a batch delete has none.
type request struct {
	kind Kind
	key  string
}

// BucketProxy stands between brokers and a store, to make it as slow as a distant one, to cut it off, and to count what
// it is asked. It is safe for concurrent use.
type BucketProxy struct {
	Addr string

	mu       sync.Mutex
	delays   map[Kind]time.Duration
	down     bool
	requests []request
}

// StartBucketProxy starts a proxy for the plain-HTTP store at addr.
func StartBucketProxy(t testing.TB, addr string) *BucketProxy {
	transport := &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true}
	forward := &httputil.ReverseProxy{
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0), // killed brokers cut requests all the time
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: addr})
			r.Out.Host = r.In.Host // the signature covers it
		},
	}
	p := &BucketProxy{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		delay, down := p.admit(classify(r))
		if down {
			http.Error(w, "the test has cut the bucket off", http.StatusServiceUnavailable)
			return
		}
		select {
		case <-time.After(delay):
			forward.ServeHTTP(w, r)
		case <-r.Context().Done():
			panic(http.ErrAbortHandler) // returning would answer 200
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		transport.CloseIdleConnections()
	})
	p.Addr = server.Listener.Addr().String()
	return p
}

func classify(r *http.Request) request {
	_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch query := r.URL.Query(); {
	case query.Has("list-type"):
		return request{List, query.Get("prefix")}
	case query.Has("delete"), r.Method == http.MethodDelete:
		return request{Delete, key}
	case key != "" && (r.Method == http.MethodPut || r.Method == http.MethodGet):
		return request{Kind(r.Method), key}
	}
	return request{Other, key}
}

func (p *BucketProxy) admit(r request) (delay time.Duration, down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, r)
	return p.delays[r.kind], p.down
}

// Delay holds back every later PUT and GET of an object.
func (p *BucketProxy) Delay(put, get time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delays = map[Kind]time.Duration{Put: put, Get: get}
}

// SetDown starts or ends an outage, in which every request gets a 503.
func (p *BucketProxy) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// Count returns how many requests of a kind have arrived for keys that start with prefix.
func (p *BucketProxy) Count(kind Kind, prefix string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for _, r := range p.requests {
		if r.kind == kind && strings.HasPrefix(r.key, prefix) {
			count++
		}
	}
	return count
}

// ResetCounts forgets the requests so far.
func (p *BucketProxy) ResetCounts() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = nil
}
