package bucket_test

import (
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/varvelog/varve/tiering/bucket"
)

const (
	bucketName = "varve"
	secretKey  = "a-secret-that-must-not-leak"
)

// TestMain keeps the SDKs away from the user's AWS account and from the instance metadata service.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") ||
			strings.HasPrefix(name, "MINIO_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID":           "varve",
		"AWS_SECRET_ACCESS_KEY":       secretKey,
		"AWS_CONFIG_FILE":             os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_EC2_METADATA_DISABLED":   "true",
	} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

// eachSDK runs test for both SDK drivers. Its argument gives the driver's URL for a server's URL and a path of the form
// BUCKET/PREFIX.
func eachSDK(t *testing.T, test func(t *testing.T, urlOf func(server, path string) string)) {
	t.Run("s3", func(t *testing.T) {
		test(t, func(server, path string) string { return "s3://" + path + "?endpoint=" + server })
	})
	t.Run("minio", func(t *testing.T) {
		test(t, func(server, path string) string {
			scheme, host, _ := strings.Cut(server, "://")
			if scheme == "https" {
				return "minio://" + host + "/" + path + "?region=us-east-1"
			}
			return "minio://" + host + "/" + path + "?region=us-east-1&tls=false"
		})
	})
}

// fakeS3 is an in-memory store with one empty bucket.
func fakeS3(t *testing.T) http.Handler {
	backend := s3mem.New()
	if err := backend.CreateBucket(bucketName); err != nil {
		t.Fatal(err)
	}
	return gofakes3.New(backend).Server()
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func open(t *testing.T, url string) bucket.Bucket {
	t.Helper()
	opened, err := bucket.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

func put(t *testing.T, b bucket.Bucket, key string, data []byte) {
	t.Helper()
	if err := b.Put(t.Context(), key, bucket.BytesBody(data)); err != nil {
		t.Fatal(err)
	}
}

func listKeys(t *testing.T, b bucket.Bucket, prefix, startAfter string) []string {
	t.Helper()
	var keys []string
	for object, err := range b.List(t.Context(), prefix, startAfter) {
		if err != nil {
			t.Fatal(err)
		}
		keys = append(keys, object.Key)
	}
	return keys
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}
