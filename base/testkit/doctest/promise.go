package doctest

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Promised checks that everything which file promises to users, one item to a line, is still offered. A promised line
// that is no longer offered always fails the test. A newly offered line fails it until -update adds the line to the
// file.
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
		t.Errorf("these are new; run this test with -update to promise them in %s:\n%s", file,
			strings.Join(added, "\n"))
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
