package bucket_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/bucket"
)

const (
	directoryName = "journal--use1-az4--x-s3"
	directoryURL  = "s3://" + directoryName + "/varve?region=us-east-1"
	zonalHost     = directoryName + ".s3express-use1-az4.us-east-1.amazonaws.com"
	controlHost   = "s3express-control.us-east-1.amazonaws.com"
)

// express is a directory bucket of S3 Express on loopback. It fails the test on a request that Amazon's documentation
// rules out.
type express struct {
	t       *testing.T
	address string
	backend *s3mem.Backend
	objects http.Handler

	mu sync.Mutex
	// sessions counts those that were created. Those up to expired are refused.
	sessions, expired int
	sessionLifetime   time.Duration
	// onSession and onControl, if set, answer in the store's place when they return true.
	onSession, onControl func(http.ResponseWriter) bool
}

func newExpress(t *testing.T) *express {
	e := &express{t: t, backend: s3mem.New(), sessionLifetime: 5 * time.Minute}
	must.Succeed(t, e.backend.CreateBucket(bucketName))
	e.objects = gofakes3.New(e.backend).Server()
	e.address = strings.TrimPrefix(serve(t, e), "http://")
	return e
}

func (e *express) open(t *testing.T, url string) bucket.Bucket {
	b := must.Get(bucket.OpenJournal(t.Context(), url))(t)
	bucket.SendAllTo(b, e.address)
	return b
}

func (e *express) locked(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
}

func replyWithError(w http.ResponseWriter, status int, code string) bool {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
	return true
}

func (e *express) forbid(w http.ResponseWriter, r *http.Request, why string) {
	e.t.Errorf("%s %s%s: %s", r.Method, r.Host, r.URL, why)
	replyWithError(w, http.StatusBadRequest, "InvalidRequest")
}

func signedBy(r *http.Request, accessKey string) bool {
	signature := r.Header.Get("Authorization")
	return strings.Contains(signature, "Credential="+accessKey+"/") &&
		strings.Contains(signature, "/us-east-1/s3express/aws4_request")
}

func (e *express) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var onSession, onControl func(http.ResponseWriter) bool
	var sessions, expired int
	e.locked(func() { onSession, onControl, sessions, expired = e.onSession, e.onControl, e.sessions, e.expired })
	query, token := r.URL.Query(), r.Header.Get("X-Amz-S3session-Token")
	session, _ := strconv.Atoi(token)
	switch {
	case r.Host == controlHost:
		if r.URL.Path != "/"+directoryName || !query.Has("lifecycle") || !signedBy(r, "varve") || token != "" {
			e.forbid(w, r, "the control endpoint takes a bucket's settings, in path style and with no session")
		} else if onControl == nil || !onControl(w) {
			replyWithError(w, http.StatusNotFound, "NoSuchLifecycleConfiguration")
		}
	case r.Host != zonalHost:
		e.forbid(w, r, "objects are at the zonal endpoint, with the bucket in the host name")
	case query.Has("session") && signedBy(r, "varve"):
		if onSession == nil || !onSession(w) {
			e.createSession(w)
		}
	case session < 1 || session > sessions || !signedBy(r, "session"+token) ||
		r.Header.Get("X-Amz-Security-Token") != "":
		e.forbid(w, r, "it is not signed with the keys of a session")
	case session <= expired:
		replyWithError(w, http.StatusBadRequest, "ExpiredToken")
	case query.Get("list-type") == "2":
		e.list(w, r)
	default:
		e.serveObjects(w, r)
	}
}

func (e *express) createSession(w http.ResponseWriter) {
	e.locked(func() {
		e.sessions++
		_, _ = fmt.Fprintf(w, `<CreateSessionResult><Credentials><SessionToken>%d</SessionToken>
			<AccessKeyId>session%[1]d</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>
			<Expiration>%s</Expiration></Credentials></CreateSessionResult>`,
			e.sessions, time.Now().Add(e.sessionLifetime).UTC().Format(time.RFC3339))
	})
}

func (e *express) serveObjects(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	sum := base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, bucket.BytesBody(body).CRC32C))
	switch deletes := r.URL.Query().Has("delete"); {
	case r.URL.Path == "/" && !deletes:
		e.forbid(w, r, "the zonal endpoint has no calls on a bucket's settings")
	case deletes && r.Header.Get("Content-Md5") == "" && r.Header.Get("X-Amz-Checksum-Crc32") == "":
		e.forbid(w, r, "a delete of several objects needs a checksum")
	case cmp.Or(r.Header.Get("X-Amz-Storage-Class"), "EXPRESS_ONEZONE") != "EXPRESS_ONEZONE":
		e.forbid(w, r, "there is no such storage class")
	case cmp.Or(r.Header.Get("X-Amz-Checksum-Crc32c"), sum) != sum:
		replyWithError(w, http.StatusBadRequest, "BadDigest")
	default:
		w.Header().Set("X-Amz-Expiration", "NotImplemented")
		r.Body, r.URL.Path, r.URL.RawPath = io.NopCloser(bytes.NewReader(body)), "/"+bucketName+r.URL.Path, ""
		e.objects.ServeHTTP(w, r)
	}
}

// list answers in the order of the keys' checksums, with pages that are not full.
func (e *express) list(w http.ResponseWriter, r *http.Request) {
	const pageKeys = 400
	query := r.URL.Query()
	prefix := query.Get("prefix")
	if query.Has("start-after") || prefix != "" && !strings.HasSuffix(prefix, "/") {
		e.forbid(w, r, "a listing takes no start-after, and only a prefix that ends with a slash")
		return
	}
	all, err := e.backend.ListBucket(bucketName, &gofakes3.Prefix{HasPrefix: true, Prefix: prefix},
		gofakes3.ListBucketPage{})
	if err != nil {
		e.forbid(w, r, err.Error())
		return
	}
	slices.SortFunc(all.Contents, func(a, b *gofakes3.Content) int {
		return cmp.Compare(crc32.ChecksumIEEE([]byte(a.Key)), crc32.ChecksumIEEE([]byte(b.Key)))
	})
	from, _ := strconv.Atoi(query.Get("continuation-token"))
	to := min(from+pageKeys, len(all.Contents))
	_ = xml.NewEncoder(w).Encode(struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		Contents              []*gofakes3.Content
		IsTruncated           bool
		NextContinuationToken int
	}{Contents: all.Contents[from:to], IsTruncated: to < len(all.Contents), NextContinuationToken: to})
}
