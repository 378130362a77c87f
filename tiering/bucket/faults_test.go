package bucket_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/varvelog/varve/tiering/bucket"
)

// fault answers a request in the store's place.
type fault func(w http.ResponseWriter, r *http.Request, store http.Handler)

// flakyStore gives each request to the next fault, and to the store once none is left.
type flakyStore struct {
	store http.Handler

	mu       sync.Mutex
	faults   []fault
	requests []http.Header
}

func (f *flakyStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	next := fault(func(w http.ResponseWriter, r *http.Request, store http.Handler) { store.ServeHTTP(w, r) })
	f.mu.Lock()
	f.requests = append(f.requests, r.Header.Clone())
	if len(f.faults) > 0 {
		next, f.faults = f.faults[0], f.faults[1:]
	}
	f.mu.Unlock()
	next(w, r, f.store)
}

// inject queues faults and forgets the requests so far.
func (f *flakyStore) inject(faults ...fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults, f.requests = faults, nil
}

// seen returns one header of each request since inject.
func (f *flakyStore) seen(header string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var values []string
	for _, request := range f.requests {
		values = append(values, request.Get(header))
	}
	return values
}

var objectData = noise(100_000)

// eachFlakySDK runs test on buckets that hold objectData under the key "object".
func eachFlakySDK(t *testing.T, options string, test func(*testing.T, bucket.Bucket, *flakyStore)) {
	t.Parallel()
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		flaky := &flakyStore{store: fakeS3(t)}
		b := open(t, urlOf(serve(t, flaky), bucketName)+options)
		put(t, b, "object", objectData)
		test(t, b, flaky)
	})
}

func refuse(status int, code string) fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(status)
		_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>injected</Message></Error>", code)
	}
}

func answer(body string) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = io.WriteString(w, body) }
}

// sendOnly sends the headers and the first bytes of the true reply, and then does what is next.
func sendOnly(size int, next fault) fault {
	return func(w http.ResponseWriter, r *http.Request, store http.Handler) {
		reply := httptest.NewRecorder()
		store.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Bytes()[:size])
		_ = http.NewResponseController(w).Flush()
		next(w, r, store)
	}
}

func hangUp(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

func stall(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func checkRead(t *testing.T, b bucket.Bucket, offset, size int) {
	t.Helper()
	got := make([]byte, size)
	pieces := slices.Collect(slices.Chunk(got, 250))
	if err := b.ReadPieces(t.Context(), "object", pieces, int64(offset)); err != nil ||
		!bytes.Equal(got, objectData[offset:][:size]) {
		t.Errorf("%d bytes at %d: wrong bytes, or error %v", size, offset, err)
	}
}

func TestCutBodyIsResumed(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(sendOnly(300, hangUp), sendOnly(200, hangUp))
		checkRead(t, b, 1000, 5000)
		if got, want := flaky.seen("Range"), []string{
			"bytes=1000-5999", "bytes=1300-5999",
			"bytes=1500-5999",
		}; !slices.Equal(
			got,
			want,
		) {
			t.Errorf("asked for %q, want %q", got, want)
		}

		flaky.inject(sendOnly(300, hangUp))
		if got, err := b.Get(t.Context(), "object"); err != nil || !bytes.Equal(got, objectData) {
			t.Errorf("Get gave %d bytes and %v", len(got), err)
		}

		// A bad network must not pass for a damaged object.
		flaky.inject(slices.Repeat([]fault{sendOnly(1, hangUp)}, 3)...)
		if err := b.ReadAt(t.Context(), "object", make([]byte, 10), 0); err == nil || errors.Is(err, bucket.ErrShort) {
			t.Errorf("a body that is always cut gave %v", err)
		}
	})
}

func TestIgnoredRangeStillGivesTheRightBytes(t *testing.T) {
	ignoreRange := func(w http.ResponseWriter, r *http.Request, store http.Handler) {
		r.Header.Del("Range")
		store.ServeHTTP(w, r)
	}
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(ignoreRange, ignoreRange)
		checkRead(t, b, 70_000, 100)
		if err := b.ReadAt(t.Context(), "object", make([]byte, 2), int64(len(objectData)-1)); !errors.Is(
			err,
			bucket.ErrShort,
		) {
			t.Errorf("reading past the end gave %v, want ErrShort", err)
		}
	})
}

func TestStalledAttemptIsAbandoned(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		t.Parallel()
		bucket.SetTimeout(b, time.Second)
		flaky.inject(sendOnly(10, stall))
		checkRead(t, b, 0, 5000)
		flaky.inject(stall)
		put(t, b, "other", objectData)
	})
}

func TestCallersDeadlineEndsAStall(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(stall)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := b.Delete(ctx, []string{"object"}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the deadline's error", err)
		}
	})
}

func TestOnlyPassingFailuresAreRetried(t *testing.T) {
	slowDown := refuse(http.StatusServiceUnavailable, "SlowDown")
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		for name, tc := range map[string]struct {
			faults   []fault
			attempts int
			stored   bool
		}{
			"two 503s":   {[]fault{slowDown, slowDown}, 3, true},
			"three 503s": {[]fault{slowDown, slowDown, slowDown}, 3, false},
			"hang-up":    {[]fault{hangUp}, 2, true},
			"denied":     {[]fault{refuse(http.StatusForbidden, "AccessDenied")}, 1, false},
			"bad digest": {[]fault{refuse(http.StatusBadRequest, "BadDigest")}, 1, false},
		} {
			flaky.inject(tc.faults...)
			err := b.Put(t.Context(), name, bucket.BytesBody([]byte("123456789")))
			// The check value of CRC-32C is E3069283, on every attempt.
			want := slices.Repeat([]string{"4waSgw=="}, tc.attempts)
			if got := flaky.seen("X-Amz-Checksum-Crc32c"); (err == nil) != tc.stored || !slices.Equal(got, want) {
				t.Errorf("%s: error %v and checksums %q, want %q", name, err, got, want)
			}
		}
	})
}

func TestUploadHeaders(t *testing.T) {
	eachFlakySDK(
		t,
		"&kms-key=alias/varve&storage-class=standard_ia&checksum=false",
		func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
			flaky.inject()
			put(t, b, "large", noise(3<<20))
			for header, want := range map[string]string{
				"X-Amz-Content-Sha256":         "UNSIGNED-PAYLOAD",
				"Content-Md5":                  "",
				"Expect":                       "",
				"X-Amz-Trailer":                "",
				"X-Amz-Checksum-Crc32c":        "",
				"X-Amz-Storage-Class":          "STANDARD_IA",
				"X-Amz-Server-Side-Encryption": "aws:kms",
				"X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id": "alias/varve",
			} {
				if got := flaky.seen(header); !slices.Equal(got, []string{want}) {
					t.Errorf("%s: %q, want %q", header, got, want)
				}
			}
		},
	)
}

func TestDeleteChecksEachKey(t *testing.T) {
	failKey := func(code string) fault {
		return answer("<DeleteResult><Error><Key>b</Key><Code>" + code + "</Code></Error></DeleteResult>")
	}
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(failKey("AccessDenied"))
		if err := b.Delete(t.Context(), []string{"a", "b"}); !errors.Is(err, bucket.ErrDenied) ||
			!strings.Contains(err.Error(), `"b"`) {
			t.Errorf("got %v, want ErrDenied for the key b", err)
		}
		flaky.inject(failKey("InternalError"), failKey("NoSuchKey"))
		if err := b.Delete(t.Context(), []string{"a", "b"}); err != nil {
			t.Error(err)
		}
		if got := flaky.seen("Content-Md5"); len(got) != 2 || got[0] == "" {
			t.Errorf("Content-MD5 was %q, want one on each of two attempts", got)
		}
	})
}

func TestListGoesOnAfterAnEmptyPage(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(
			answer(
				"<ListBucketResult><IsTruncated>true</IsTruncated>"+
					"<NextContinuationToken>t</NextContinuationToken></ListBucketResult>",
			),
			answer(
				"<ListBucketResult><Contents><Key>folder/</Key></Contents>"+
					"<Contents><Key>folder/a</Key></Contents></ListBucketResult>",
			),
		)
		if got := listKeys(t, b, "", ""); !slices.Equal(got, []string{"folder/a"}) {
			t.Errorf("listed %q, want the second page less its folder marker", got)
		}
	})
}

func TestForeign404IsNotAMissingObject(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) })
		if _, err := b.Get(t.Context(), "object"); err == nil || errors.Is(err, bucket.ErrNotFound) {
			t.Errorf("a web server's 404 gave %v", err)
		}
	})
}

func TestGetRefusesAHugeObject(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Content-Length", fmt.Sprint(bucket.MaxGetBytes+1))
			w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		})
		if _, err := b.Get(t.Context(), "object"); err == nil || !strings.Contains(err.Error(), "larger than") {
			t.Errorf("got %v, want a refusal by size", err)
		}
	})
}

// slowBody is an endless body on a slow disk, which notes whether a read of it is in progress. A read takes a fixed
// time and cannot wait for an event, because a correct Put does nothing until the read has ended.
type slowBody struct {
	started chan struct{}
	once    sync.Once
	reading atomic.Bool
}

func (s *slowBody) ReadAt(into []byte, _ int64) (int, error) {
	s.reading.Store(true)
	defer s.reading.Store(false)
	s.once.Do(func() { close(s.started) })
	time.Sleep(100 * time.Millisecond)
	return len(into), nil
}

func TestBodyIsNotReadAfterPutReturns(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		body := &slowBody{started: make(chan struct{})}
		// A refusal that comes early leaves net/http in the middle of the body.
		flaky.inject(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			<-body.started
			w.WriteHeader(http.StatusForbidden)
		})
		if err := b.Put(t.Context(), "large", bucket.Body{ReaderAt: body, Size: 64 << 20}); err == nil {
			t.Error("the refused upload succeeded")
		}
		if body.reading.Load() {
			t.Error("the body is still being read")
		}
	})
}

func TestARetryLeavesAStalledConnection(t *testing.T) {
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		flaky := &flakyStore{store: fakeS3(t)}
		server := httptest.NewUnstartedServer(flaky)
		server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		server.StartTLS()
		defer server.Close()
		authority := filepath.Join(t.TempDir(), "ca.pem")
		if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{
			Type:  "CERTIFICATE",
			Bytes: server.Certificate().Raw,
		}), 0o600); err != nil {
			t.Fatal(err)
		}
		b := open(t, urlOf(server.URL, bucketName)+"&ca="+authority)
		// With no ca option, the SDK's own TLS settings must not offer HTTP/2 either.
		t.Setenv("AWS_CA_BUNDLE", authority)
		put(t, open(t, "s3://"+bucketName+"?endpoint="+server.URL), "object", objectData)

		var stalled atomic.Value
		stallsOneConnection := func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if stalled.CompareAndSwap(nil, r.RemoteAddr); stalled.Load() == r.RemoteAddr {
				stall(w, r, store)
			} else {
				store.ServeHTTP(w, r)
			}
		}
		checkRead(t, b, 0, 1000)
		flaky.inject(stallsOneConnection, stallsOneConnection, stallsOneConnection)
		bucket.SetTimeout(b, time.Second)
		checkRead(t, b, 0, 1000)
	})
}

func TestATruncatedListWithNoTokenIsNotTakenForWhole(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		for _, contents := range []string{"", "<Contents><Key>first</Key></Contents>"} {
			flaky.inject(answer("<ListBucketResult><IsTruncated>true</IsTruncated>" + contents + "</ListBucketResult>"))
			var last bucket.Object
			var err error
			for last, err = range b.List(t.Context(), "", "") {
				continue
			}
			if err == nil && last.Key != "object" {
				t.Errorf("the listing ended at %q with no error", last.Key)
			}
		}
	})
}

func TestGetOfALargeObjectIsResumed(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		large := bytes.Repeat(objectData, 170)
		put(t, b, "large", large)
		cut := sendOnly(5_000_000, hangUp)
		flaky.inject(cut, cut, cut)
		if got, err := b.Get(t.Context(), "large"); err != nil || !bytes.Equal(got, large) {
			t.Errorf("got %d of %d bytes, %v", len(got), len(large), err)
		}
	})
}
