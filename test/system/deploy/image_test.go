//go:build integration

package deploy_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// image is the last stage of the Dockerfile.
type image struct {
	variables, entrypoint []string
	user                  string
	// writable are the folders that the user owns.
	writable []string
}

func readImage(t *testing.T) image {
	var i image
	for line := range strings.Lines(readFile(t, shipped(t, "deploy/Dockerfile"))) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "FROM":
			i = image{}
		case "ENV":
			i.variables = append(i.variables, rest)
		case "USER":
			i.user = rest
		case "ENTRYPOINT":
			check(t, json.Unmarshal([]byte(rest), &i.entrypoint))
		case "COPY":
			if fields := strings.Fields(rest); strings.Contains(rest, "--chown=") {
				i.writable = append(i.writable, fields[len(fields)-1])
			}
		}
	}
	return i
}

// alpinePrograms returns a folder that holds what the image has on its PATH: BusyBox and varve.
func alpinePrograms(t *testing.T) string {
	folder := t.TempDir()
	run(t, nil, "busybox", "--install", "-s", folder)
	check(t, os.Symlink(harness.Binary(t), filepath.Join(folder, "varve")))
	return folder
}

func TestImageIsNotRootAndOwnsItsDataFolder(t *testing.T) {
	t.Parallel()
	i := readImage(t)
	if !regexp.MustCompile(`^[1-9]\d*:\d+$`).MatchString(i.user) {
		t.Errorf("USER is %q, want a number other than root's", i.user)
	}
	if len(i.writable) != 1 || !slices.Contains(i.variables, "VARVE_DATA_DIR="+i.writable[0]) {
		t.Errorf("the user owns %q, and the variables are %q", i.writable, i.variables)
	}
	mentions(t, readFile(t, shipped(t, "deploy/Dockerfile")), "--chown="+i.user+" ")
}

func TestBuildContextHoldsEverySource(t *testing.T) {
	t.Parallel()
	const sources = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}
{{end}}{{range .EmbedFiles}}{{$.Dir}}/{{.}}
{{end}}{{end}}`
	checkout, rules := harness.Checkout(t), strings.Split(readFile(t, shipped(t, ".dockerignore")), "\n")
	listing := run(t, []string{"CGO_ENABLED=0"}, "go", "list", "-C", checkout, "-deps", "-f", sources, "./cmd/varve")
	mentions(t, listing, "cmd/varve/main.go", ".sql")
	for path := range strings.Lines(listing) {
		top, _, _ := strings.Cut(strings.TrimPrefix(path, checkout+"/"), "/")
		if path != "\n" && (!slices.Contains(rules, "!"+top) || strings.Contains(path, "/testdata/")) {
			t.Errorf(".dockerignore leaves out %s", path)
		}
	}
}
