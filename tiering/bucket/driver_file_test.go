package bucket_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/tiering/bucket"
)

func TestFileBucketLeavesNothingBehind(t *testing.T) {
	root := t.TempDir()
	leftover, longAgo := filepath.Join(root, ".uploads", "cut-by-a-crash"), time.Now().Add(-2*time.Hour)
	if err := errors.Join(os.Mkdir(filepath.Dir(leftover), 0o700), os.WriteFile(leftover, nil, 0o600),
		os.Chtimes(leftover, longAgo, longAgo)); err != nil {
		t.Fatal(err)
	}
	b := open(t, "file://"+root)
	if got := listKeys(t, b, "", ""); len(got) > 0 {
		t.Errorf("an unfinished upload is listed as %q", got)
	}

	// Each writer's delete may empty the folder that another is about to fill.
	var writers errgroup.Group
	for writer := range 4 {
		writers.Go(func() (err error) {
			key := fmt.Sprint("journal/session/", writer)
			for range 25 {
				err = errors.Join(
					err,
					b.Put(t.Context(), key, bucket.BytesBody(nil)),
					b.Delete(t.Context(), []string{key}),
				)
			}
			return err
		})
	}
	if err := writers.Wait(); err != nil {
		t.Fatal(err)
	}

	var left []string
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		left = append(left, path)
		return err
	})
	if want := []string{".", ".uploads"}; err != nil || !slices.Equal(left, want) {
		t.Errorf("the folder holds %q, want %q; error %v", left, want, err)
	}
}
