package kafka

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// Compile builds the Java sources at the top of a folder against jars, and returns a class path with the classes, the
// folder's other files and the jars.
func Compile(t testing.TB, folder, jars string) string {
	t.Helper()
	files := os.DirFS(folder)
	classes := CachedCopy(t, "classes", jars, files, func(dir string) error {
		sources, err := fs.Glob(files, "*.java")
		if err != nil {
			return err
		}
		javac := harness.Command(
			t.Context(),
			"javac",
			append([]string{"-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars}, sources...)...)
		javac.Dir = dir
		return harness.RunCommand(javac)
	})
	return classes + string(filepath.ListSeparator) + jars
}

// CachedCopy is Cached for a build that runs in a copy of sources, once for each version of them and of the recipe.
func CachedCopy(t testing.TB, name, recipe string, sources fs.FS, build func(dir string) error) string {
	t.Helper()
	content := []string{recipe}
	err := fs.WalkDir(sources, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(sources, file)
		content = append(content, file, string(text))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return Cached(t, name, strings.Join(content, "\x00"), func(dir string) error {
		if err := os.CopyFS(dir, sources); err != nil {
			return err
		}
		return build(dir)
	})
}
