package bucket_test

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/varvelog/varve/tiering/bucket"
)

// The tests in this file stand in for the ways in which real stores differ from the in-memory one.

// Google's front end rewrites Accept-Encoding before the signature is checked.
func TestAcceptEncodingIsNotSigned(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject()
		put(t, b, "other", objectData)
		checkRead(t, b, 10, 10)
		listKeys(t, b, "", "")
		if err := b.Delete(t.Context(), []string{"other"}); err != nil {
			t.Fatal(err)
		}
		for _, signature := range flaky.seen("Authorization") {
			if !strings.Contains(signature, "SignedHeaders=") || strings.Contains(signature, "accept-encoding") {
				t.Errorf("a request has the signature %q", signature)
			}
		}
		// A compressed reply would not be the range of bytes that was asked for.
		if got := flaky.seen("Accept-Encoding"); len(got) != 4 || slices.Contains(got, "gzip") {
			t.Errorf("the requests accept the encodings %q", got)
		}
	})
}

func TestAStoreThatRejectsChecksums(t *testing.T) {
	t.Parallel()
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		store := fakeS3(t)
		url := urlOf(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for name := range r.Header {
				if strings.HasPrefix(name, "X-Amz-") && strings.Contains(name, "Checksum") {
					w.WriteHeader(http.StatusBadRequest)
					_, _ = fmt.Fprintf(
						w,
						"<Error><Code>InvalidArgument</Code><Message>Unsupported header '%s'</Message></Error>",
						strings.ToLower(name),
					)
					return
				}
			}
			store.ServeHTTP(w, r)
		})), bucketName)

		err := bucket.Explain(url, open(t, url).Put(t.Context(), "object", bucket.BytesBody(objectData)))
		if err == nil || !strings.Contains(err.Error(), "checksum=false") {
			t.Errorf("got %v, want the name of the option", err)
		}
		b := open(t, url+"&checksum=false")
		put(t, b, "object", objectData)
		if err := b.Delete(t.Context(), []string{"object"}); err != nil || len(listKeys(t, b, "", "")) > 0 {
			t.Errorf("the object was not deleted: %v", err)
		}
	})
}

func emptyPage(nextToken string) fault {
	return answer("<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>" + nextToken +
		"</NextContinuationToken></ListBucketResult>")
}

const lastPage = "<ListBucketResult><Contents><Key>last</Key></Contents></ListBucketResult>"

// A versioned bucket answers with empty pages while it skips delete markers.
func TestAFailedPageDoesNotRestartTheListing(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		var faults []fault
		at := func(token string, reply fault) {
			faults = append(faults, func(w http.ResponseWriter, r *http.Request, store http.Handler) {
				if got := r.URL.Query().Get("continuation-token"); got != token {
					t.Errorf("asked for the page %q, want %q", got, token)
				}
				reply(w, r, store)
			})
		}
		token := ""
		for _, next := range []string{"a", "b", "c", "d"} {
			at(token, refuse(http.StatusServiceUnavailable, "SlowDown"))
			at(token, emptyPage(next))
			token = next
		}
		at(token, answer(lastPage))
		flaky.inject(faults...)
		if got := listKeys(t, b, "", ""); !slices.Equal(got, []string{"last"}) {
			t.Errorf("listed %q", got)
		}
	})
}

func TestASlowPageIsGivenLonger(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		const timeout = 100 * time.Millisecond
		bucket.SetTimeout(b, timeout)
		slow := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			select {
			case <-time.After(7 * timeout):
				_, _ = io.WriteString(w, lastPage)
			case <-r.Context().Done():
			}
		}
		flaky.inject(slow, slow, slow)
		if got := listKeys(t, b, "", ""); !slices.Equal(got, []string{"last"}) {
			t.Errorf("listed %q", got)
		}
	})
}

func TestAListingThatMakesNoProgressEnds(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		flaky.inject(emptyPage("same"), emptyPage("same"), answer(lastPage))
		var err error
		for _, err = range b.List(t.Context(), "", "") {
			continue
		}
		if err == nil || !strings.Contains(err.Error(), "same page") {
			t.Errorf("a store that repeats its token gave %v", err)
		}
	})
}

// A busy store deletes some keys of a batch and asks the client to slow down for the others.
func TestDeleteKeepsItsProgress(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		var mu sync.Mutex
		var deleted []string
		deleteOne := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			var request struct {
				Keys []string `xml:"Object>Key"`
			}
			if err := xml.NewDecoder(r.Body).Decode(&request); err != nil {
				t.Error(err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			deleted = append(deleted, request.Keys[0])
			reply := bytes.NewBufferString("<DeleteResult>")
			for _, key := range request.Keys[1:] {
				fmt.Fprintf(reply, "<Error><Key>%s</Key><Code>SlowDown</Code></Error>", key)
			}
			_, _ = io.WriteString(w, reply.String()+"</DeleteResult>")
		}
		keys := []string{"a", "b", "c", "d", "e"}
		flaky.inject(slices.Repeat([]fault{deleteOne}, len(keys))...)
		err := b.Delete(t.Context(), keys)
		mu.Lock()
		defer mu.Unlock()
		if err != nil || !slices.Equal(deleted, keys) {
			t.Errorf("deleted %q with the error %v, want each of %q once", deleted, err, keys)
		}
	})
}

// minio-go sends Google one request after another, and 1,000 of those outlast an attempt.
func TestEachSingleDeleteHasItsOwnAttempts(t *testing.T) {
	// Opening a bucket sends nothing.
	if !bucket.DeletesSingly(open(t, "minio://storage.googleapis.com/"+bucketName)) {
		t.Error("a batch for Google shares one attempt")
	}
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		bucket.DeleteSingly(b)
		keys := []string{"object"}
		for i := range 40 {
			keys = append(keys, fmt.Sprint(i))
			put(t, b, keys[i+1], nil)
		}
		flaky.inject(hangUp, hangUp)
		if err := b.Delete(t.Context(), keys); err != nil {
			t.Fatal(err)
		}
		if got := len(flaky.seen("Host")); got != len(keys)+2 {
			t.Errorf("%d keys and two failures took %d requests", len(keys), got)
		}
		if left := listKeys(t, b, "", ""); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
	})
}

func TestRequestsDoNotNameTheirOperation(t *testing.T) {
	eachFlakySDK(t, "", func(t *testing.T, b bucket.Bucket, flaky *flakyStore) {
		strict := func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if r.URL.Query().Has("x-id") {
				refuse(http.StatusNotImplemented, "NotImplemented")(w, r, store)
				return
			}
			store.ServeHTTP(w, r)
		}
		flaky.inject(strict, strict)
		put(t, b, "other", objectData)
		checkRead(t, b, 10, 10)
	})
}
