//go:build integration

package clients

import (
	"context"
	"embed"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

//go:embed programs/java programs/python/*.py programs/python/*.txt programs/kafkajs/*.js*
var programs embed.FS

// installSources copies a folder of programs/ to the cache and builds it there, once for each version of the sources
// and of the recipe.
func installSources(t testing.TB, folder, recipe string, build func(dir string) error) string {
	t.Helper()
	sources, err := fs.Sub(programs, path.Join("programs", folder))
	if err != nil {
		t.Fatal(err)
	}
	return kafka.CachedCopy(t, folder, recipe, sources, build)
}

func runIn(t testing.TB, dir, name string, args ...string) error {
	cmd := harness.Command(t.Context(), name, args...)
	cmd.Dir = dir
	return harness.RunCommand(cmd)
}

// arguments returns the command line for one run, in the form that all the programs share.
func arguments(command string, options, settings Settings) []string {
	return slices.Concat([]string{command}, options.pairs(""), settings.pairs("X."))
}

func launch(name string, first ...string) launcher {
	return func(ctx context.Context, command string, options, settings Settings) *exec.Cmd {
		return harness.Command(ctx, name, slices.Concat(first, arguments(command, options, settings))...)
	}
}

// installJava compiles a main class from programs/java and the given subfolders.
func installJava(mainClass string, folders []string, artifacts ...string) func(testing.TB) launcher {
	return func(t testing.TB) launcher {
		jars := kafka.Classpath(t, append([]string{kafka.Logger}, artifacts...)...)
		dir := installSources(t, "java", "a jar of "+strings.Join(folders, " ")+jars, func(dir string) error {
			sources := []string{"Command.java", "JavaClient.java"}
			for _, folder := range folders {
				more, err := fs.Glob(os.DirFS(dir), folder+"/*.java")
				if err != nil {
					return err
				}
				sources = append(sources, more...)
			}
			flags := []string{"-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars, "-d", "classes"}
			if err := runIn(t, dir, "javac", append(flags, sources...)...); err != nil {
				return err
			}
			return runIn(t, dir, "jar", "--create", "--file", "client.jar", "-C", "classes", ".")
		})
		classpath := filepath.Join(dir, "client.jar") + string(filepath.ListSeparator) + jars
		// The sample run ends at once, since its input is empty, so it needs no broker.
		sample := arguments("consume", Settings{"brokers": harness.FreeAddr(t), "topic": "t", "group": "g"}, nil)
		jvm := kafka.QuickJVM(t, classpath, mainClass, sample...)
		return func(ctx context.Context, command string, options, settings Settings) *exec.Cmd {
			return jvm.Command(ctx, classpath, mainClass, arguments(command, options, settings)...)
		}
	}
}

func installPython(script string) func(testing.TB) launcher {
	return func(t testing.TB) launcher {
		dir := installSources(t, "python", "", func(dir string) error {
			if err := runIn(t, dir, "python3", "-m", "venv", "venv"); err != nil {
				return err
			}
			return runIn(t, dir, "venv/bin/python", "-m", "pip", "install", "--no-deps",
				"--requirement", "requirements.txt")
		})
		return launch(filepath.Join(dir, "venv/bin/python"), filepath.Join(dir, script))
	}
}

func installKafkaJS(t testing.TB) launcher {
	dir := installSources(t, "kafkajs", "", func(dir string) error {
		return runIn(t, dir, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	})
	return launch("node", filepath.Join(dir, "client.js"))
}

func installGo(folder string) func(testing.TB) launcher {
	return func(t testing.TB) launcher {
		return launch(harness.Build(t, "test/compat/clients/programs/"+folder))
	}
}
