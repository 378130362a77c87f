package doctest

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Promised holds what users rely on to the lines of file. A line that offered
// lacks always fails the test. A new one fails it until -update adds it.
func Promised(t testing.TB, file string, offered []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	offered = slices.Compact(slices.Sorted(slices.Values(offered)))
	broken, added := without(promised, offered), without(offered, promised)
	switch {
	case len(broken) > 0:
		t.Errorf("these lines of %s are promised to users, and have been removed or changed. "+
			"Keep them working beside anything new; -update does not drop them:\n%s", file, strings.Join(broken, "\n"))
	case len(added) == 0:
	case *update:
		if err := os.WriteFile(file, []byte(strings.Join(offered, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Errorf(
			"these are new; run this test with -update to promise them in %s:\n%s",
			file,
			strings.Join(added, "\n"),
		)
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
