package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/testkit/must"
)

// manual returns the text of each page by its path: those at the top of the repository, and all under docs.
func manual(t *testing.T) map[string]string {
	paths := must.Get(filepath.Glob("../../*.md"))(t)
	must.Succeed(t, filepath.WalkDir("../../docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			paths = append(paths, path)
		}
		return err
	}))
	pages := map[string]string{}
	for _, path := range paths {
		pages[path] = string(must.Get(os.ReadFile(path))(t))
	}
	return pages
}

var longFlag = regexp.MustCompile("(?:^|[ `\\[])--([a-z][a-z-]*)")

func flagsIn(text string) (names []string) {
	for _, match := range longFlag.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

func hasFlag(command *cli.Command, name string) bool {
	return name == "help" ||
		slices.ContainsFunc(command.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) })
}

func TestManualsCommandsHaveTheirFlags(t *testing.T) {
	all := everyCommand()
	commandLine := regexp.MustCompile("(?m)(?:^|[ `])varve ([a-z]+)( [a-z-]+)?([^`|#\n]*)")
	for path, text := range manual(t) {
		for _, match := range commandLine.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
			command := all[match[1]]
			if command == nil {
				continue // The word is also the name of a role, a chart and an image.
			}
			if len(command.Subcommands) > 0 && match[2] != "" {
				if command = all[match[1]+match[2]]; command == nil {
					t.Errorf("%s: there is no varve %s%s", path, match[1], match[2])
					continue
				}
			}
			for _, name := range flagsIn(match[0]) {
				if !hasFlag(command, name) {
					t.Errorf("%s: there is no --%s in %q", path, name, match[0])
				}
			}
		}
	}
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading := regexp.MustCompile(`(?m)^#+ (.*)`)
	dropped := regexp.MustCompile(`[^\w -]`)
	for path, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			_, err := os.Stat(target)
			anchored := match[2] == "" ||
				slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
					return strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
				})
			if err != nil || !anchored {
				t.Errorf("%s: the link %s leads nowhere", path, match[0][1:])
			}
		}
	}
}
