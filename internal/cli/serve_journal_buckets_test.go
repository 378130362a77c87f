package cli

import (
	"io"
	"strings"
	"testing"
)

func TestJournalBucketsThatCannotWorkAreRefusedAtOnce(t *testing.T) {
	folder := "file://" + t.TempDir()
	refused := func(want string, more ...string) {
		t.Helper()
		args := append([]string{"serve", "--postgres", "postgres://127.0.0.1:1/none"}, more...)
		err := Run(t.Context(), args, nil, io.Discard, io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", more, err, want)
		}
	}
	t.Setenv("GOMEMLIMIT", "off")
	refused("given twice", "--bucket", folder, "--journal-bucket", folder)
	refused("is a directory bucket", "--bucket", "s3://journal--use1-az4--x-s3")
	t.Setenv("VARVE_JOURNAL_BUCKET", folder+"/a, "+folder+"/b,,"+folder+"/a/c")
	refused("/a and "+folder+"/a/c overlap", "--bucket", folder+"/main")
}
