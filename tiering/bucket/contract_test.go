package bucket_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/tiering/bucket"
)

func TestContractOnFiles(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	at := func(prefix string) string { return "file://" + filepath.Join(root, prefix) }
	runContract(t, at)
	refusesWrongChecksum(t, open(t, at("checksum")))
}

func TestContractOnFakeS3(t *testing.T) {
	t.Parallel()
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		server := serve(t, fakeS3(t))
		runContract(t, func(prefix string) string { return urlOf(server, bucketName+"/"+prefix) })
	})
}

func runContract(t *testing.T, urlAt func(prefix string) string) {
	runContractOn(t, func(t *testing.T, prefix string) bucket.Bucket { return open(t, urlAt(prefix)) })
}

// runContractOn checks what every driver promises. Each case has a prefix of its own in one store.
func runContractOn(t *testing.T, at func(t *testing.T, prefix string) bucket.Bucket) {
	for name, check := range map[string]func(*testing.T, bucket.Bucket){
		"round-trip":   roundTrips,
		"ranges":       readsRanges,
		"missing":      reportsMissingObjects,
		"odd-keys":     keepsOddKeys,
		"invalid-keys": refusesInvalidKeys,
		"order":        listsInKeyOrder,
		"paging":       pagesListsAndDeletes,
		"cancelled":    stopsWhenCancelled,
	} {
		t.Run(name, func(t *testing.T) { check(t, at(t, "contract/"+name)) })
	}
	t.Run("prefixes", func(t *testing.T) {
		put(t, at(t, "tenant"), "mine", nil)
		put(t, at(t, "tenant2"), "theirs", nil)
		if got := listKeys(t, at(t, "tenant/"), "", ""); !slices.Equal(got, []string{"mine"}) {
			t.Errorf("the prefix holds %q, want only its own key", got)
		}
	})
}

func roundTrips(t *testing.T, b bucket.Bucket) {
	// One key throughout: a retried upload overwrites. The SDKs would go multipart above 16 MiB.
	for _, size := range []int{1, 0, 70_000, 17 << 20} {
		data := noise(size)
		put(t, b, "a/b/object", data)
		got, err := b.Get(t.Context(), "a/b/object")
		if err != nil || !bytes.Equal(got, data) {
			t.Fatalf("Get gave %d bytes and %v, want the %d that were put", len(got), err, size)
		}
	}
}

func readsRanges(t *testing.T, b bucket.Bucket) {
	data := noise(1000)
	put(t, b, "object", data)
	for _, part := range [][2]int{{0, 1}, {0, 1000}, {999, 1}, {17, 400}, {5, 0}} {
		got := make([]byte, part[1])
		if err := b.ReadAt(t.Context(), "object", got, int64(part[0])); err != nil ||
			!bytes.Equal(got, data[part[0]:][:part[1]]) {
			t.Errorf("%d bytes at %d: wrong bytes, or error %v", part[1], part[0], err)
		}
	}
	for _, part := range [][2]int{{0, 1001}, {999, 2}, {1000, 1}, {5000, 10}} {
		if err := b.ReadAt(t.Context(), "object", make([]byte, part[1]), int64(part[0])); !errors.Is(
			err,
			bucket.ErrShort,
		) {
			t.Errorf("%d bytes at %d: %v, want ErrShort", part[1], part[0], err)
		}
	}
}

func reportsMissingObjects(t *testing.T, b bucket.Bucket) {
	if got := listKeys(t, b, "", ""); len(got) > 0 {
		t.Errorf("an empty bucket lists %q", got)
	}
	put(t, b, "folder/deleted", []byte("x"))
	put(t, b, "folder/kept", []byte("x"))
	if err := errors.Join(b.Delete(t.Context(), []string{"folder/deleted", "never/there"}),
		b.Delete(t.Context(), nil)); err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"folder/deleted", "never/there", "folder"} {
		if _, err := b.Get(t.Context(), key); !errors.Is(err, bucket.ErrNotFound) {
			t.Errorf("Get(%q) = %v, want ErrNotFound", key, err)
		}
		if err := b.ReadAt(t.Context(), key, make([]byte, 1), 0); !errors.Is(err, bucket.ErrNotFound) {
			t.Errorf("ReadAt(%q) = %v, want ErrNotFound", key, err)
		}
	}
}

func keepsOddKeys(t *testing.T, b bucket.Bucket) {
	keys := []string{"a b", "a&b<c>", "a=1?b#c", "é/日本"}
	for _, key := range keys {
		put(t, b, key, []byte(key))
		if got, err := b.Get(t.Context(), key); err != nil || string(got) != key {
			t.Errorf("Get(%q) = %q, %v", key, got, err)
		}
	}
	if got := listKeys(t, b, "", ""); !slices.Equal(got, keys) {
		t.Errorf("listed %q, want %q", got, keys)
	}
	if err := b.Delete(t.Context(), keys); err != nil {
		t.Fatal(err)
	}
	if got := listKeys(t, b, "", ""); len(got) > 0 {
		t.Errorf("%q outlived their deletion", got)
	}
}

func refusesInvalidKeys(t *testing.T, b bucket.Bucket) {
	for _, key := range []string{
		"", ".", "../outside", "a/../b", "/a", "a/", "a//b", "a\x00", "a\nb", "\xff",
		".uploads/a",
	} {
		_, getErr := b.Get(t.Context(), key)
		if getErr == nil || errors.Is(getErr, bucket.ErrNotFound) ||
			b.Put(t.Context(), key, bucket.BytesBody(nil)) == nil || b.Delete(t.Context(), []string{key}) == nil {
			t.Errorf("key %q was accepted", key)
		}
	}
}

func listsInKeyOrder(t *testing.T, b bucket.Bucket) {
	keys := []string{"a-b", "a.c", "a/b/c", "a/b0", "a0", "b/a"}
	for _, key := range slices.Backward(keys) {
		put(t, b, key, []byte(key))
	}
	for _, tc := range []struct {
		prefix, startAfter string
		want               []string
	}{
		{"", "", keys},
		{"a/", "", keys[2:4]},
		{"a/b/", "", keys[2:3]},
		{"a", "a.c", keys[2:5]},
		{"", "a/b/c", keys[3:]},
		{"", "a/a", keys[2:]},
		{"b/", "b/a", nil},
		{"c", "", nil},
	} {
		if got := listKeys(t, b, tc.prefix, tc.startAfter); !slices.Equal(got, tc.want) {
			t.Errorf("List(%q, %q) = %q, want %q", tc.prefix, tc.startAfter, got, tc.want)
		}
	}
	for object, err := range b.List(t.Context(), "", "") {
		if err != nil || object.Size != int64(len(object.Key)) || time.Since(object.Modified).Abs() > time.Hour {
			t.Errorf("listed %+v, %v", object, err)
		}
		break // the iterator must allow for it
	}
}

func pagesListsAndDeletes(t *testing.T, b bucket.Bucket) {
	var keys []string
	var uploads errgroup.Group
	uploads.SetLimit(32)
	for i := range 1010 {
		key := fmt.Sprintf("%d/%04d", i/600, i)
		keys = append(keys, key)
		uploads.Go(func() error { return b.Put(t.Context(), key, bucket.BytesBody(nil)) })
	}
	if err := uploads.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := listKeys(t, b, "", ""); !slices.Equal(got, keys) {
		t.Errorf("listed %d keys, want %d in order", len(got), len(keys))
	}
	if err := b.Delete(t.Context(), keys[1:]); err != nil {
		t.Fatal(err)
	}
	if got := listKeys(t, b, "", ""); !slices.Equal(got, keys[:1]) {
		t.Errorf("%d keys are left, want only the first", len(got))
	}
}

func stopsWhenCancelled(t *testing.T, b bucket.Bucket) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var listErr error
	for _, listErr = range b.List(ctx, "", "") {
		break
	}
	for _, err := range []error{
		b.Put(ctx, "a", bucket.BytesBody(nil)), b.ReadAt(ctx, "a", make([]byte, 1), 0),
		b.Delete(ctx, []string{"a"}), listErr,
	} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
	}
}

// refusesWrongChecksum is apart from the contract because the fake store verifies nothing.
func refusesWrongChecksum(t *testing.T, b bucket.Bucket) {
	body := bucket.BytesBody(noise(5000))
	body.CRC32C++
	if err := b.Put(t.Context(), "damaged", body); err == nil {
		t.Error("a body with the wrong checksum was accepted")
	}
	if got := listKeys(t, b, "", ""); len(got) > 0 {
		t.Errorf("the refused upload left %q", got)
	}
}
