package cli

import (
	"cmp"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/version"
)

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:        "version",
		Usage:       "show which build this is",
		Description: withExamples("", "varve version --json"),
		Flags:       []cli.Flag{jsonFlag()},
		Action: func(c *cli.Context) error {
			build := version.Current()
			return show(c, build, func(p *page) {
				p.table("VERSION", "COMMIT", "GO", "PLATFORM")
				p.row(build.Version, cmp.Or(build.Commit, "unknown"), build.Go, build.Platform)
			})
		},
	}
}
