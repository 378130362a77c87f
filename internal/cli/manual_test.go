package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/testkit/must"
)

// manual returns the pages' text by path.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"../../*.md", "../../docs/*.md", "../../docs/*/*.md"} {
		paths, err := filepath.Glob(pattern)
		must.Succeed(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must.Succeed(t, err)
			pages[path] = string(text)
		}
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
	return name == "help" || slices.ContainsFunc(command.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) })
}

// The flags of serve and dev have a generated table instead.
func TestManualNamesEveryClientFlag(t *testing.T) {
	pages, text := manual(t), ""
	for _, page := range []string{"reference/cli", "how-to/security", "how-to/replay", "how-to/recovery"} {
		text += pages["../../docs/"+page+".md"]
	}
	described := flagsIn(text)
	for name, command := range everyCommand() {
		if name == "serve" || name == "dev" {
			continue
		}
		if !strings.Contains(text, name) {
			t.Errorf("the manual lacks varve %s", name)
		}
		for _, flag := range command.Flags {
			if !slices.Contains(described, flag.Names()[0]) {
				t.Errorf("the manual lacks varve %s --%s", name, flag.Names()[0])
			}
		}
	}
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
	link, heading, dropped := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	for path, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			_, err := os.Stat(target)
			anchored := match[2] == "" || slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			})
			if err != nil || !anchored {
				t.Errorf("%s: the link %s leads nowhere", path, match[0][1:])
			}
		}
	}
}
