package harness

import (
	"fmt"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The bucket that StartMinIO creates, and its credentials.
const (
	BucketName = "varve"
	AccessKey  = "varve-test"
	SecretKey  = "varve-test-secret"
)

const region = "us-east-1"

// Driver is the scheme of a bucket URL.
type Driver string

// The drivers that reach a server.
const (
	DriverMinIO Driver = "minio"
	DriverS3    Driver = "s3"
)

// URL returns the --bucket value for path, which is BUCKET or BUCKET/PREFIX, on the store at addr.
func (d Driver) URL(addr, path string) string {
	if d == DriverS3 {
		return fmt.Sprintf("s3://%s?region=%s&endpoint=http://%s", path, region, addr)
	}
	return fmt.Sprintf("minio://%s/%s?tls=false", addr, path)
}

// MinIO is a MinIO server with one bucket.
type MinIO struct {
	*Process
	Addr   string
	Dir    string
	Client *minio.Client
}

// StartMinIO starts a server and creates the bucket BucketName.
func StartMinIO(t testing.TB) *MinIO {
	t.Helper()
	m := &MinIO{Addr: FreeAddr(t), Dir: t.TempDir()}
	m.Process = NewProcess(t, "minio", Program(t, "minio"),
		"server", "--quiet", "--address", m.Addr, "--certs-dir", t.TempDir(), m.Dir)
	m.Env = append(m.Env, "MINIO_ROOT_USER="+AccessKey, "MINIO_ROOT_PASSWORD="+SecretKey, "MINIO_UPDATE=off",
		"MINIO_BROWSER=off", "MINIO_PROMETHEUS_AUTH_TYPE=public")
	m.Start()
	var err error
	m.Client, err = minio.New(m.Addr,
		&minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: region})
	if err == nil {
		err = m.Client.MakeBucket(t.Context(), BucketName, minio.MakeBucketOptions{})
	}
	if err != nil {
		t.Fatalf("create the bucket: %v", err)
	}
	return m
}

// Start starts a server that was stopped, on the same port and data, and waits until it serves.
func (m *MinIO) Start() {
	m.t.Helper()
	m.Launch()
	m.WaitUntil("to serve", func() bool { return answersOK("http://" + m.Addr + "/minio/health/cluster") })
}

// Keys returns the keys in the bucket that start with prefix, in order.
func (m *MinIO) Keys(prefix string) []string {
	m.t.Helper()
	var keys []string
	options := minio.ListObjectsOptions{Prefix: prefix, Recursive: true}
	for object := range m.Client.ListObjectsIter(m.t.Context(), BucketName, options) {
		if object.Err != nil {
			m.t.Fatalf("list %q: %v", prefix, object.Err)
		}
		keys = append(keys, object.Key)
	}
	return keys
}
