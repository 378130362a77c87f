//go:build integration

package deploy_test

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// listedPackage is what "go list -json" says of a package.
type listedPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	// ImportMap leads from a path in the source to the vendored package that it stands for.
	ImportMap map[string]string
	// Module is nil for the standard library.
	Module *struct{}
}

// importer implements types.Importer for one package, from the packages that have been checked before it.
type importer struct {
	checked map[string]*types.Package
	renamed map[string]string
}

func (i importer) Import(path string) (*types.Package, error) {
	if vendored, found := i.renamed[path]; found {
		path = vendored
	}
	return i.checked[path], nil
}

// TestVarveCompilesForTheOtherPlatforms type-checks the program for the systems that have release archives but run no
// tests. That finds a missing or mismatched platform file in seconds, where compiling all dependencies takes minutes.
func TestVarveCompilesForTheOtherPlatforms(t *testing.T) {
	t.Parallel()
	for system, architecture := range map[string]string{"windows": "amd64", "darwin": "arm64"} {
		t.Run(system, func(t *testing.T) {
			platform := []string{"GOOS=" + system, "GOARCH=" + architecture, "CGO_ENABLED=0"}
			listing := run(t, platform, "go", "list", "-C", harness.Checkout(t), "-deps", "-json", "./cmd/varve")
			files, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
			// Each package is listed after those that it imports.
			for packages := json.NewDecoder(strings.NewReader(listing)); packages.More(); {
				var listed listedPackage
				check(t, packages.Decode(&listed))
				if listed.ImportPath != "unsafe" {
					checked[listed.ImportPath] = typeCheck(t, files, listed, importer{checked, listed.ImportMap})
				}
			}
			if checked["github.com/varvelog/varve/cmd/varve"] == nil {
				t.Fatal("the program was not listed")
			}
		})
	}
}

func typeCheck(t *testing.T, files *token.FileSet, listed listedPackage, imports importer) *types.Package {
	var sources []*ast.File
	for _, name := range listed.GoFiles {
		source, err := parser.ParseFile(files, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
		check(t, err)
		sources = append(sources, source)
	}
	// Only the standard library is taken on trust, so that a dependency which lacks a platform is found too.
	config := types.Config{Importer: imports, IgnoreFuncBodies: listed.Module == nil}
	checked, err := config.Check(listed.ImportPath, files, sources, nil)
	check(t, err)
	return checked
}
