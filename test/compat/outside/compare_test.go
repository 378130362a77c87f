//go:build outside && linux

package outside

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const compatibilityPage = "../../../docs/reference/compatibility.md"

// pair is a test's outcome on each broker.
type pair struct{ kafka, varve string }

// comparison has every test and subtest that ran on either broker.
type comparison map[string]pair

func compare(kafka, varve map[string]string) comparison {
	c := comparison{}
	for _, outcomes := range []map[string]string{kafka, varve} {
		for name := range outcomes {
			c[name] = pair{outcomeOf(kafka, name), outcomeOf(varve, name)}
		}
	}
	return c
}

// outcomeOf counts a subtest that never began as skipped, unless the test above it failed.
func outcomeOf(outcomes map[string]string, name string) string {
	if outcome, ran := outcomes[name]; ran {
		return outcome
	}
	if slash := strings.LastIndex(name, "/"); slash >= 0 && outcomeOf(outcomes, name[:slash]) == failed {
		return failed
	}
	return skipped
}

// notable returns the tests that fail on either broker or differ between them. It leaves out a test whose outcome is
// explained by one of its subtests.
func (c comparison) notable() []string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(name string) bool {
		return c[name].kafka == c[name].varve && c[name].kafka != failed
	})
	return slices.DeleteFunc(slices.Clone(names), func(parent string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, parent+"/") })
	})
}

func (c comparison) checkDifferences(t *testing.T, suite string) {
	rows := readRows(t, suite)
	for _, name := range c.notable() {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.covers(name, c[name]) }) {
			t.Errorf("%s: %s on Kafka and %s on Varve, which %s does not list", name, c[name].kafka, c[name].varve,
				compatibilityPage)
		}
	}
}

// checkManual checks the page against a whole run: Varve's counts must match, and each row must describe something that
// occurred. A test that fails only on Kafka has mostly lost a race there, so such rows and Kafka's counts may vary.
func (c comparison) checkManual(t *testing.T, suite, version string) {
	for _, r := range readRows(t, suite) {
		occurs := slices.ContainsFunc(c.notable(), func(name string) bool { return r.covers(name, c[name]) })
		if !occurs && r.pair != (pair{kafka: failed, varve: passed}) {
			t.Errorf("%s lists %s as %s on Kafka and %s on Varve, which does not occur", compatibilityPage, r.pattern,
				r.kafka, r.varve)
		}
	}
	kafka, varve := map[string]int{}, map[string]int{}
	for _, p := range c {
		kafka[p.kafka]++
		varve[p.varve]++
	}
	line := func(broker string, count map[string]int) string {
		return fmt.Sprintf("| on %s | %d | %d | %d |\n", broker, count[passed], count[failed], count[skipped])
	}
	table := fmt.Sprintf("| %s %s | Pass | Fail | Skip |\n| --- | --- | --- | --- |\n", suite, version) + line(onVarve,
		varve)
	t.Log("\n" + table + line(onKafka, kafka))
	if !strings.Contains(readSection(t, suite), table) {
		t.Errorf("%s does not have these counts", compatibilityPage)
	}
}

// readSection returns what the page has under the suite's heading.
func readSection(t *testing.T, suite string) string {
	page, err := os.ReadFile(compatibilityPage)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n### "+suite+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	return section
}

// row is one pattern in a row of the page's table.
type row struct {
	pair
	pattern string
}

func (r row) covers(name string, outcomes pair) bool {
	expression := strings.ReplaceAll(regexp.QuoteMeta(r.pattern), `\*`, ".*")
	return r.pair == outcomes && regexp.MustCompile("^"+expression+"$").MatchString(name)
}

var backquoted = regexp.MustCompile("`([^`]+)`")

// readRows parses the rows of the form | tests | Kafka | Varve | why | under the suite's heading.
// The first cell holds names in backquotes, in which * stands for anything.
func readRows(t *testing.T, suite string) []row {
	var rows []row
	for line := range strings.Lines(readSection(t, suite)) {
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		if len(cells) != 4 {
			t.Fatalf("%s: want tests, two outcomes and a reason in %s", compatibilityPage, line)
		}
		for _, match := range backquoted.FindAllStringSubmatch(cells[0], -1) {
			rows = append(rows, row{pair{cells[1], cells[2]}, match[1]})
		}
	}
	return rows
}
