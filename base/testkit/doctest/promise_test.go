package doctest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestUpdateAddsPromisesAndNeverDropsOne(t *testing.T) {
	defer func(was bool) { *update = was }(*update)
	for _, c := range []struct {
		offered     string
		update      bool
		says, leave string
	}{
		{"b a", false, "", "a b"},
		{"a b c", false, "with -update", "a b"},
		{"c a b", true, "", "a b c"},
		{"a", false, "are promised", "a b"},
		{"a c", true, "are promised", "a b"},
	} {
		file, got := filepath.Join(t.TempDir(), "promised.txt"), &complaints{TB: t}
		if err := os.WriteFile(file, []byte("a\nb\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		*update = c.update
		Promised(got, file, strings.Fields(c.offered))
		left, _ := os.ReadFile(file)
		if !strings.Contains(got.text, c.says) || (c.says == "") != (got.text == "") ||
			strings.Join(strings.Fields(string(left)), " ") != c.leave {
			t.Errorf("%+v said %q and left %q", c, got.text, left)
		}
	}
}
