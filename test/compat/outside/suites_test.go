//go:build outside && linux

package outside

import (
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

// suite is the tests of one module, at the version in go.mod.
type suite struct {
	name, module string
	packages     []string
	// usesBroker matches the source of a declaration that names the broker. A test that reaches no such declaration is
	// a unit test, and is left out.
	usesBroker *regexp.Regexp
	// skip has values for -test.skip.
	skip []string
	// after maps a test to another test that must run before it in the same process.
	after map[string]string
	env   []string
}

var suites = []suite{{
	name:       "franz-go",
	module:     "github.com/twmb/franz-go",
	packages:   []string{"pkg/kgo"},
	usesBroker: regexp.MustCompile(`"KGO_SEEDS"|\b(scram|oauth)Seeds\b`),
	// TestGroupSimple skips its KIP-848 half unless an earlier test has asked for the broker's versions.
	after: map[string]string{"TestGroupSimple": "TestClient_ProduceLargeMessages"},
	env: []string{
		"KGO_SEEDS=" + plainAddr, "KGO_TEST_RF=1", "KGO_TEST_RECORDS=20000",
		"KGO_TEST_SCRAM_SEEDS=" + loginAddr, "KGO_TEST_SCRAM=" + scram256.name + ":" + scram256.password,
		"KGO_TEST_OAUTH_SEEDS=" + loginAddr,
	},
}, {
	name:       "kafka-go",
	module:     "github.com/segmentio/kafka-go",
	packages:   []string{".", "compress", "sasl", "topics"},
	usesBroker: regexp.MustCompile(`"(localhost|127\.0\.0\.1):909[23]"|TCP\("localhost"\)`),
	skip: []string{
		// It only formats addresses.
		"^TestNetworkAddress$",
		// It dials a port that is not the broker's.
		"^TestWriter$/^running_out_of_max_attempts",
		// Their helper getOffsets calls a nil function, and the panic would end the other subtests.
		"^TestReaderConsumerGroup$/^(verify_offset_committed|consumer_group_commits_on_close)",
	},
	// kafka-go's own CI skips nettest, which fails on Kafka.
	env: []string{"KAFKA_VERSION=" + kafka.Version, "KAFKA_SKIP_NETTEST=1"},
}}

// job is one top-level test. Each gets a process, so that a panic or a hang fails it alone.
type job struct {
	Name        string // Test, after its package unless that is the suite's first
	Test        string
	Pattern     string // for -test.run
	Binary, Dir string
	Log         string
}

// locate returns the module's version and its folder in the module cache.
func (s suite) locate(t *testing.T) (version, dir string) {
	if err := harness.RunCommand(exec.Command("go", "mod", "download", s.module)); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Version}} {{.Dir}}", s.module).Output()
	if err != nil {
		t.Fatalf("find %s: %v", s.module, err)
	}
	version, dir, _ = strings.Cut(strings.TrimSpace(string(out)), " ")
	return version, dir
}

// build compiles the suite's tests into a folder, and returns those that use a broker.
func (s suite) build(t *testing.T, moduleDir, into string) []job {
	var jobs []job
	for _, pkg := range s.packages {
		importPath := path.Join(s.module, pkg)
		binary, dir := filepath.Join(into, path.Base(importPath)+".test"), filepath.Join(moduleDir, pkg)
		compile := harness.Command(t.Context(), "go", "test", "-c", "-vet=off", "-o", binary, importPath)
		if err := harness.RunCommand(compile); err != nil {
			t.Fatal(err)
		}
		tests := testsLeadingTo(s.usesBroker, declarations(t, dir))
		if len(tests) == 0 {
			t.Fatalf("no test of %s uses a broker", importPath)
		}
		for _, test := range tests {
			name := test
			if pkg != s.packages[0] {
				name = pkg + "." + test
			}
			pattern := "^(" + test + "|" + s.after[test] + ")$"
			jobs = append(jobs, job{Name: name, Test: test, Pattern: pattern, Binary: binary, Dir: dir})
		}
	}
	return jobs
}

// declarations returns the source of each function, variable and constant in a folder's test files. A method's source
// is added to that of its type.
func declarations(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	sources := map[string]string{}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), "_test.go") {
			continue
		}
		text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			t.Fatal(err)
		}
		file, err := parser.ParseFile(token.NewFileSet(), entry.Name(), text, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		source := func(node ast.Node) string {
			return string(text[node.Pos()-file.FileStart:node.End()-file.FileStart]) + "\n"
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				name := node.Name.Name
				if node.Recv != nil {
					name = identifiers(source(node.Recv.List[0].Type))[0]
				}
				sources[name] += source(node)
				return false
			case *ast.ValueSpec:
				sources[node.Names[0].Name] += source(node)
			}
			return true
		})
	}
	return sources
}

// identifiers returns the names in source, less those of fields and methods.
func identifiers(source string) (names []string) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), []byte(source), nil, 0)
	for previous := token.ILLEGAL; previous != token.EOF; {
		_, kind, text := s.Scan()
		if kind == token.IDENT && previous != token.PERIOD {
			names = append(names, text)
		}
		previous = kind
	}
	return names
}

// testsLeadingTo returns the tests whose source matches, or names a declaration that leads to a match.
func testsLeadingTo(pattern *regexp.Regexp, sources map[string]string) []string {
	users := map[string][]string{}
	var pending []string
	for name, source := range sources {
		for _, used := range identifiers(source) {
			users[used] = append(users[used], name)
		}
		if name != "init" && pattern.MatchString(source) {
			pending = append(pending, name)
		}
	}
	reached := map[string]bool{}
	for len(pending) > 0 {
		name := pending[0]
		pending = pending[1:]
		if !reached[name] {
			reached[name] = true
			pending = append(pending, users[name]...)
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(reached)),
		func(name string) bool { return !strings.HasPrefix(name, "Test") })
}
