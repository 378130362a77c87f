//go:build integration

package harness

import (
	"errors"
	"testing"
	"time"

	"github.com/varvelog/varve/tiering/bucket"
)

func TestBucketProxyCountsDelaysAndCutsOff(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", SecretKey)
	t.Setenv("AWS_SESSION_TOKEN", "")
	proxy := StartBucketProxy(t, StartMinIO(t).Addr)
	b, err := bucket.Open(t.Context(), DriverMinIO.URL(proxy.Addr, BucketName))
	if err != nil {
		t.Fatal(err)
	}

	const delay = 100 * time.Millisecond
	proxy.Delay(delay, delay)
	began := time.Now()
	err = errors.Join(
		b.Put(t.Context(), "journal/a", bucket.BytesBody([]byte("x"))),
		b.ReadAt(t.Context(), "journal/a", make([]byte, 1), 0),
		b.Delete(t.Context(), []string{"journal/a"}))
	if took := time.Since(began); err != nil || took < 2*delay {
		t.Errorf("a PUT and a GET took %v, with error %v", took, err)
	}
	got := [...]int{
		proxy.Count(Put, "journal/"),
		proxy.Count(Put, "packs/"),
		proxy.Count(Get, ""),
		proxy.Count(Delete, ""),
	}
	if want := [...]int{1, 0, 1, 1}; got != want {
		t.Errorf("counted %v, want %v", got, want)
	}

	proxy.SetDown(true)
	if err := b.Put(t.Context(), "journal/b", bucket.BytesBody(nil)); err == nil {
		t.Error("a PUT passed during the outage")
	}
}
