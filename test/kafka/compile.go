package kafka

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// Compile builds the Java sources at the top of a folder against jars, and
// returns a class path with the classes, the folder's other files and the jars.
func Compile(t testing.TB, folder, jars string) string {
	t.Helper()
	files := os.DirFS(folder)
	content := []string{jars}
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(files, name)
		content = append(content, name, string(text))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	classes := Cached(t, "classes", strings.Join(content, "\x00"), func(dir string) error {
		if err := os.CopyFS(dir, files); err != nil {
			return err
		}
		sources, err := fs.Glob(files, "*.java")
		if err != nil {
			return err
		}
		javac := harness.Command(t.Context(), "javac", append([]string{"-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars}, sources...)...)
		javac.Dir = dir
		return harness.RunCommand(javac)
	})
	return classes + string(filepath.ListSeparator) + jars
}
