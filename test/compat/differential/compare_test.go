//go:build integration

package differential

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// tree is a response: each value is a string or a tree. Keys are ".Field" or "(element)", so that joining them spells a
// path.
type tree map[string]any

const (
	connectionField = ".Connection"
	noError         = "NONE"
)

// failed reports whether the answer holds an error anywhere.
func (t tree) failed() bool {
	for key, value := range t {
		if child, ok := value.(tree); ok && child.failed() {
			return true
		}
		if key == ".ErrorCode" && value != noError || key == connectionField && value == "closed" {
			return true
		}
	}
	return false
}

type difference struct{ path, kafka, varve string }

// compare lists the places where two trees differ. Where the error codes differ, the fields beside and under them will
// differ as well, so those are left out.
func compare(path string, kafka, varve any) []difference {
	k, kafkaIsTree := kafka.(tree)
	v, varveIsTree := varve.(tree)
	if !kafkaIsTree || !varveIsTree {
		if summary(kafka) == summary(varve) {
			return nil
		}
		return []difference{{path, summary(kafka), summary(varve)}}
	}
	for _, outcome := range []string{connectionField, ".ErrorCode"} {
		if k[outcome] != v[outcome] {
			return compare(path+outcome, k[outcome], v[outcome])
		}
	}
	both := maps.Clone(k)
	maps.Copy(both, v)
	var found []difference
	for _, key := range slices.Sorted(maps.Keys(both)) {
		found = append(found, compare(path+key, k[key], v[key])...)
	}
	return found
}

func summary(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case tree:
		return "present"
	default:
		return "absent"
	}
}

const (
	compatibilityPage  = "../../../docs/reference/compatibility.md"
	differencesHeading = "\n## Differences from Apache Kafka\n"
)

// listed is one row of the table of known differences in compatibility.md.
type listed struct {
	row                       string
	cases, path, kafka, varve *regexp.Regexp
	occurred                  atomic.Bool
}

// readListed parses rows of the form | cases | field | Kafka | Varve | why |. Each of the first four cells holds one or
// more patterns in backquotes, in which * stands for anything. A field is matched against the end of a path.
func readListed(t *testing.T) []*listed {
	page, err := os.ReadFile(compatibilityPage)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), differencesHeading)
	section, _, _ = strings.Cut(section, "\n## ")
	var rows []*listed
	for row := range strings.Lines(section) {
		if !strings.HasPrefix(row, "| `") {
			continue
		}
		cells := strings.Split(strings.Trim(row, "| \n"), " | ")
		if len(cells) != 5 {
			t.Fatalf("%s: want cases, field, two values and a reason in %s", compatibilityPage, row)
		}
		rows = append(rows, &listed{
			row:   strings.Join(cells[:4], " | "),
			cases: patterns("^", cells[0]), path: patterns(`(^|\.)`, cells[1]),
			kafka: patterns("^", cells[2]), varve: patterns("^", cells[3]),
		})
	}
	return rows
}

var backquoted = regexp.MustCompile("`([^`]+)`")

func patterns(start, cell string) *regexp.Regexp {
	var choices []string
	for _, match := range backquoted.FindAllStringSubmatch(cell, -1) {
		choices = append(choices, strings.ReplaceAll(regexp.QuoteMeta(match[1]), `\*`, ".*"))
	}
	return regexp.MustCompile(fmt.Sprintf("%s(%s)$", start, strings.Join(choices, "|")))
}

// excused reports whether a row covers d, and notes that the row is in use.
func excused(rows []*listed, caseName string, d difference) bool {
	for _, l := range rows {
		if l.cases.MatchString(caseName) && l.path.MatchString(d.path) &&
			l.kafka.MatchString(d.kafka) && l.varve.MatchString(d.varve) {
			l.occurred.Store(true)
			return true
		}
	}
	return false
}
