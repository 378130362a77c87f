package bucket_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
)

func (e *express) sessionCount() (count int) {
	e.locked(func() { count = e.sessions })
	return count
}

func mentions(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestContractOnADirectoryBucket(t *testing.T) {
	t.Parallel()
	e := newExpress(t)
	at := func(t *testing.T, prefix string) bucket.Bucket {
		return e.open(t, "s3://"+directoryName+"/"+prefix+"?region=us-east-1&storage-class=express_onezone")
	}
	runContractOn(t, at)
	refusesWrongChecksum(t, at(t, "checksum"))
}

func TestADirectoryBucketKeepsItsSessionUntilItNearlyEndsOrIsRefused(t *testing.T) {
	e := newExpress(t)
	b := e.open(t, directoryURL)
	put(t, b, "a", nil)
	listKeys(t, b, "", "")
	must.Succeed(t, b.Delete(t.Context(), []string{"a"}))
	must.Equal(t, "sessions for three requests", 1, e.sessionCount())

	e.locked(func() { e.expired, e.sessionLifetime = 1, 30*time.Second })
	put(t, b, "b", nil)
	e.locked(func() { e.sessionLifetime = 5 * time.Minute })
	before := e.sessionCount()
	put(t, b, "c", nil)
	put(t, b, "d", nil)
	must.Equal(t, "sessions after one that had 30 s left", before+1, e.sessionCount())
}

// Race: a hedge is cancelled while it creates the session that other requests wait for.
func TestACancelledRequestDoesNotCancelTheSession(t *testing.T) {
	e := newExpress(t)
	b := e.open(t, directoryURL)
	ctx, cancel := context.WithCancel(t.Context())
	gaveUp := make(chan struct{})
	e.locked(func() { e.onSession = func(http.ResponseWriter) bool { cancel(); <-gaveUp; return false } })
	if err := b.Put(ctx, "a", bucket.BytesBody(nil)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	close(gaveUp)
	put(t, b, "b", nil)
	must.Equal(t, "sessions", 1, e.sessionCount())
}

func TestARefusedSessionIsExplained(t *testing.T) {
	for _, tc := range []struct {
		status       int
		code, advice string
		kind         error
	}{
		{http.StatusForbidden, "AccessDenied", "s3express:CreateSession", bucket.ErrDenied},
		{http.StatusNotFound, "NoSuchBucket", "has no bucket named", bucket.ErrNoBucket},
	} {
		e := newExpress(t)
		e.locked(func() {
			e.onSession = func(w http.ResponseWriter) bool { return replyWithError(w, tc.status, tc.code) }
		})
		_, err := e.open(t, directoryURL).Get(t.Context(), "a")
		must.Equal(t, fmt.Sprintf("%v is %v", err, tc.kind), true, errors.Is(err, tc.kind))
		mentions(t, bucket.Explain(directoryURL, err), tc.advice)
	}
}

func TestTheSettingsOfADirectoryBucketAreInspected(t *testing.T) {
	e := newExpress(t)
	b := e.open(t, directoryURL)
	must.Get(binding.MarkJournalBucket(t.Context(), b, uuid.New(), uuid.New()))(t)
	for want, control := range map[string]func(http.ResponseWriter) bool{
		"[]": nil,
		`[{expiry the lifecycle rule "daily" deletes`: func(w http.ResponseWriter) bool {
			_, _ = io.WriteString(w, `<LifecycleConfiguration><Rule><ID>daily</ID><Status>Enabled</Status>
				<Filter></Filter><Expiration><Days>1</Days></Expiration></Rule></LifecycleConfiguration>`)
			return true
		},
		"allow them s3express:GetLifecycleConfiguration}]": func(w http.ResponseWriter) bool {
			return replyWithError(w, http.StatusForbidden, "AccessDenied")
		},
		"its control endpoint cannot be reached": func(http.ResponseWriter) bool { panic(http.ErrAbortHandler) },
	} {
		e.locked(func() { e.onControl = control })
		warnings := must.Get(bucketcheck.Inspect(t.Context(), b))(t)
		if got := fmt.Sprint(warnings); len(warnings) > 1 || !strings.Contains(got, want) {
			t.Errorf("the warnings are %s, want only %q", got, want)
		}
	}
}

func TestWhatADirectoryBucketCannotDoIsRefused(t *testing.T) {
	_, err := bucket.Open(t.Context(), directoryURL)
	mentions(t, err, "give --bucket a general purpose bucket")
	for url, want := range map[string]string{
		directoryURL + "&kms-key=alias/varve":    "the bucket's default",
		directoryURL + "&storage-class=STANDARD": "no storage class STANDARD",
		"minio://127.0.0.1:1/" + directoryName:   "needs an s3:// URL",
	} {
		_, err := bucket.OpenJournal(t.Context(), url)
		mentions(t, err, want)
	}
}

func TestRequireApart(t *testing.T) {
	for _, tc := range []struct{ one, other, want string }{
		{"s3://events/a", "s3://events/ab", ""},
		{"s3://events?endpoint=http://a:1", "s3://events?endpoint=http://b:1", ""},
		{"s3://j--use1-az4--x-s3", "s3://j--use1-az5--x-s3", ""},
		{"file:///a", "file:///ab", ""},
		{"s3://events/a?region=eu-west-1", "s3://events/a/", "given twice"},
		{"minio://a:1/events", "s3://events?endpoint=https://a:1", "given twice"},
		{"s3://events", "s3://events/journal", "overlap"},
		{"file:///a/b", "file:///a", "overlap"},
		{"s3://j--use1-az4--x-s3", "s3://k--use1-az4--x-s3", "both are in the zone use1-az4"},
	} {
		if err := bucket.RequireApart(tc.one, tc.other); tc.want == "" {
			must.Succeed(t, err)
		} else {
			mentions(t, err, tc.want)
		}
	}
}
