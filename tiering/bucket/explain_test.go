package bucket_test

import (
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varvelog/varve/tiering/bucket"
)

// checkStartUp opens url and reads a key as a broker does, and wants the explanation to say some words.
func checkStartUp(t *testing.T, url, want string) error {
	t.Helper()
	b, err := bucket.Open(t.Context(), url)
	if err == nil {
		_, err = b.Get(t.Context(), "cluster/id")
	}
	err = bucket.Explain(url, err)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secretKey) ||
		strings.Contains(err.Error(), "\n") {
		t.Errorf("got %q, want one line with %q and no secret", err, want)
	}
	return err
}

func TestOpenRefusesBadURLs(t *testing.T) {
	const host = "127.0.0.1:1"
	for url, want := range map[string]string{
		"":                                     "must be s3://",
		"/var/lib/varve":                       "must be s3://",
		"gs://b":                               "must be s3://",
		"file://relative/path":                 "three slashes",
		"file:///a#b":                          "%23",
		"file:///a?tls=false":                  `"tls"`,
		"s3://":                                "names no bucket",
		"s3://" + host + "/b":                  "starts with the bucket",
		"s3://b/a/../c":                        "plain path",
		"s3://b?regoin=x":                      `"regoin"`,
		"s3://b?tls=false":                     `"tls"`,
		"s3://b?region=a&region=b":             "twice",
		"s3://b?endpoint=" + host:              "http://HOST:PORT",
		"s3://b?secret=" + secretKey:           `"secret"`,
		"s3://b?storage-class=glacier":         "without a restore",
		"s3://b?ca=" + os.DevNull:              "no PEM certificate",
		"minio://" + host:                      "names no bucket",
		"minio://host:port/b":                  "malformed",
		"minio://" + host + "/varve?tls=maybe": "true or false",
		"minio://varve:" + secretKey + "@" + host + "/varve":   "must not hold credentials",
		"minio://varve:" + secretKey + "/x@" + host + "/varve": "must not hold credentials",
	} {
		_, err := bucket.Open(t.Context(), url)
		if err == nil || !strings.Contains(err.Error(), want) ||
			strings.Contains(bucket.Explain(url, err).Error(), secretKey) {
			t.Errorf("Open(%q) = %v, want %q and no secret", url, err, want)
		}
	}
}

func TestExplainRefusals(t *testing.T) {
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		flaky := &flakyStore{store: fakeS3(t)}
		server := serve(t, flaky)
		if err := checkStartUp(t, urlOf(server, "absent"), `no bucket named "absent"`); !errors.Is(
			err,
			bucket.ErrNoBucket,
		) {
			t.Errorf("%v is not ErrNoBucket", err)
		}
		for want, reply := range map[string]fault{
			"refused the credentials": refuse(http.StatusForbidden, "SignatureDoesNotMatch"),
			"s3:ListBucket":           refuse(http.StatusForbidden, "AccessDenied"),
			"clock":                   refuse(http.StatusForbidden, "RequestTimeTooSkewed"),
			"region=eu-west-1": func(w http.ResponseWriter, r *http.Request, store http.Handler) {
				w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
				refuse(http.StatusMovedPermanently, "PermanentRedirect")(w, r, store)
			},
		} {
			flaky.inject(reply)
			_ = checkStartUp(t, urlOf(server, bucketName), want)
		}
	})
}

func TestExplainAbsentCredentials(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		if err := checkStartUp(t, urlOf(serve(t, fakeS3(t)), bucketName), "; set AWS_ACCESS_KEY_ID"); !errors.Is(
			err,
			bucket.ErrDenied,
		) {
			t.Errorf("%v is not ErrDenied", err)
		}
	})
}

func TestExplainConnections(t *testing.T) {
	secure := httptest.NewUnstartedServer(fakeS3(t))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{
		Type:  "CERTIFICATE",
		Bytes: secure.Certificate().Raw,
	}), 0o600); err != nil {
		t.Fatal(err)
	}
	plain := serve(t, fakeS3(t))
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		stopped := httptest.NewServer(nil)
		stopped.Close()
		_ = checkStartUp(t, urlOf(stopped.URL, bucketName), "cannot reach 127.0.0.1")
		_ = checkStartUp(t, urlOf(strings.Replace(plain, "http:", "https:", 1), bucketName), "does not speak TLS")
		_ = checkStartUp(t, urlOf(strings.Replace(secure.URL, "https:", "http:", 1), bucketName), "speaks only TLS")
		_ = checkStartUp(t, urlOf(secure.URL, bucketName), "ca=FILE")
		put(t, open(t, urlOf(secure.URL, bucketName)+"&ca="+authority), "trusted", noise(100))
	})
}

func TestExplainFileInPlaceOfFolder(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_ = checkStartUp(t, "file://"+file, "name a folder")
}
