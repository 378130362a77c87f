package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/importer"
)

// importPrefix begins the variables of an import's own flags. VARVE_FROM, VARVE_TOPIC and VARVE_RATE mean other things.
const importPrefix = variablePrefix + "IMPORT_"

func importCommand() *cli.Command {
	return &cli.Command{
		Name:  "import",
		Usage: "copy topics from Kafka or another Varve, with every offset kept",
		Subcommands: []*cli.Command{
			importStartCommand(), importStatusCommand(), importPromoteCommand(), importVerifyCommand(),
		},
	}
}

func importStartCommand() *cli.Command {
	return importSubcommand(&cli.Command{
		Name:  "start",
		Usage: "copy topics, groups' offsets, ACLs and quotas, and follow the source until stopped",
		Description: withExamples("It only reads the source, and keeps no state, so it may be killed or run twice.",
			"varve import start --from kafka.example.com:9092 --dry-run",
			"varve import start --from kafka.example.com:9092 --topic 'orders*' --rate 50MiB",
			"varve import start --from-command-config kafka.properties --once"),
		Flags: []cli.Flag{
			customVar(new(repeated), "topic",
				"copy only the topics that match `PATTERN`, as in a shell; may be repeated"),
			importRateFlag(), withoutFlag(),
			switchFlag("once", "exit when the copy has what the source had at the beginning"),
			switchFlag("dry-run", "show the size and what cannot be copied, and change nothing"),
			switchFlag("resume", "go on with stopped partitions, and give up the records that the source has deleted"),
		},
	}, func(c *cli.Context, im *importer.Importer, progress *importProgress) error {
		plan, err := im.Plan(c.Context)
		if err != nil {
			return err
		}
		for _, note := range plan.Notes {
			say(c, "%s", note)
		}
		if c.Bool("dry-run") {
			return show(c, plan, func(p *page) { drawPlan(p, plan) })
		}
		say(c, "Copying %s.", planSummary(plan))
		plan.CopiedBytes, err = im.Start(c.Context, importer.StartOptions{
			Once: c.Bool("once"), Resume: c.Bool("resume"), Progress: progress.show,
		})
		progress.say(fmt.Sprintf("Copied %s.", sizeText(&plan.CopiedBytes)))
		if err != nil {
			return err
		}
		return show(c, plan, func(*page) {})
	})
}

func importStatusCommand() *cli.Command {
	over := 2 * time.Second
	return importSubcommand(&cli.Command{
		Name:      "status",
		Usage:     "show each topic's lag, rate and time left, and the groups",
		ArgsUsage: "[TOPIC]...",
		Description: withExamples("After a promotion, it shows whatever the source has gained since.",
			"varve import status --from kafka.example.com:9092"),
		Flags: []cli.Flag{durationVar(&over, "over", "measure the rates over this `DURATION`")},
	}, func(c *cli.Context, im *importer.Importer, _ *importProgress) error {
		status, err := im.Status(c.Context, over)
		if err != nil {
			return err
		}
		return show(c, status, func(p *page) { drawStatus(p, status) })
	})
}

func importPromoteCommand() *cli.Command {
	quiet := 5 * time.Second
	return importSubcommand(&cli.Command{
		Name:      "promote",
		Usage:     "finish the copy, and open the topics for writing",
		ArgsUsage: "[TOPIC]...",
		Description: withExamples("Stop the source's producers and consumers first. It is safe to repeat.",
			"varve import promote --from kafka.example.com:9092",
			"varve import promote --from kafka.example.com:9092 orders 'billing-*'"),
		Flags: []cli.Flag{
			durationVar(&quiet, "quiet-for", "the `DURATION` for which the source must not grow"),
			importRateFlag(), withoutFlag(),
			switchFlag("as-is", "open the named topics with what has arrived, and do not ask the source"),
		},
	}, func(c *cli.Context, im *importer.Importer, progress *importProgress) (err error) {
		var promotions []importer.Promotion
		if c.Bool("as-is") {
			promotions, err = im.PromoteAsIs(c.Context)
		} else {
			promotions, err = im.Promote(c.Context, quiet, progress.show)
		}
		if progress.clear(); promotions == nil {
			return err
		}
		return errors.Join(err, show(c, promotions, func(p *page) { drawPromotions(p, promotions) }))
	})
}

func importVerifyCommand() *cli.Command {
	maxWait := 5 * time.Second
	return importSubcommand(&cli.Command{
		Name:      "verify",
		Usage:     "compare both sides, record by record",
		ArgsUsage: "[TOPIC]...",
		Description: withExamples("It reads all that the source had when it began, and fails if the copy differs.",
			"varve import verify --from kafka.example.com:9092 orders --rate 50MiB"),
		Flags: []cli.Flag{
			importRateFlag(),
			durationVar(&maxWait, "wait", "give a copy that is behind this `DURATION` to catch up"),
		},
	}, func(c *cli.Context, im *importer.Importer, progress *importProgress) error {
		progress.verb = "Compared"
		results, err := im.Verify(c.Context, maxWait, progress.show)
		if progress.clear(); err != nil {
			return err
		}
		if err := show(c, results, func(p *page) { drawVerifications(p, results) }); err != nil {
			return err
		}
		differing := slices.DeleteFunc(results, func(v importer.Verification) bool { return len(v.Differences) == 0 })
		if len(differing) > 0 {
			return fmt.Errorf("%s from the source", english.Plural(len(differing), "topic differs", "topics differ"))
		}
		return nil
	})
}

func importRateFlag() cli.Flag {
	return byDefault("no limit", sizeVar(new(int64), "rate", "read at most this `SIZE` a second from the source"))
}

func withoutFlag() cli.Flag {
	return listFlag("without", "leave out these `PARTS`: groups, acls or quotas")
}

// sourceConnectionFlags are the flags that every import command has.
func sourceConnectionFlags() []cli.Flag {
	return withImportVariables(append([]cli.Flag{
		textFlag("from", "`HOST:PORT` of any broker of the source; separate several with commas"),
		customVar(new(repeated), "exclude", "leave out the topics that match `PATTERN`; may be repeated"),
	}, loginFlags(sourceFlags, "TLS and login at the source:")...))
}

func withImportVariables(flags []cli.Flag) []cli.Flag {
	for _, flag := range flags {
		setVariable(flag, importPrefix)
	}
	return flags
}

type importAction func(*cli.Context, *importer.Importer, *importProgress) error

// importSubcommand completes a command that talks to Varve and to a source.
func importSubcommand(command *cli.Command, action importAction) *cli.Command {
	command.Flags = slices.Concat(sourceConnectionFlags(), withImportVariables(command.Flags), []cli.Flag{jsonFlag()})
	return clientCommand(command, func(c *cli.Context, cluster *client.Client) (err error) {
		progress := newImportProgress(c)
		defer progress.clear()
		options, err := importOptions(c)
		if err != nil {
			return err
		}
		options.Notify = progress.say
		var source *client.Client
		if !c.Bool("as-is") {
			if source, err = connectToSource(c, options); err != nil {
				return err
			}
			defer source.Close()
		}
		im, err := importer.New(source, cluster, options)
		if err != nil {
			return err
		}
		defer im.Close()
		if os.Getenv("GOMEMLIMIT") == "" {
			defer debug.SetMemoryLimit(debug.SetMemoryLimit(importer.HeapLimit))
		}
		return action(c, im, progress)
	})
}

func importOptions(c *cli.Context) (o importer.Options, err error) {
	topics := c.Args().Slice()
	if patterns, has := c.Generic("topic").(*repeated); has {
		topics = *patterns
	}
	if o.Topics, err = importer.Select(topics, *c.Generic("exclude").(*repeated)); err != nil {
		return o, err
	}
	o.Timeout = time.Duration(*c.Generic("timeout").(*quantity.Duration))
	if rate, has := c.Generic("rate").(*quantity.Size); has && c.IsSet("rate") {
		if o.Rate = int64(*rate); o.Rate < 1<<10 {
			return o, errors.New("--rate is in bytes a second, and must be 1KiB or more; write it like 50MiB")
		}
	}
	parts := map[string]*bool{"groups": &o.SkipGroups, "acls": &o.SkipACLs, "quotas": &o.SkipQuotas}
	for _, name := range c.StringSlice("without") {
		skip := parts[strings.ToLower(strings.TrimSpace(name))]
		if skip == nil {
			return o, fmt.Errorf("--without takes groups, acls or quotas, and not %q", name)
		}
		*skip = true
	}
	return o, nil
}

// connectToSource connects as the --from flags say. Varve's own login is never sent there.
func connectToSource(c *cli.Context, options importer.Options) (source *client.Client, err error) {
	config := client.Config{Timeout: options.Timeout, Foreign: true}
	config.Notify = func(message string) { options.Notify("The source: " + message) }
	config.Brokers, config.Security, err = connection(c, sourceFlags)
	if err == nil && config.Brokers == "" {
		return nil, errors.New("name the source with --from HOST:PORT")
	} else if err == nil {
		source, err = client.Connect(c.Context, config)
	}
	if err != nil {
		variables := strings.NewReplacer("VARVE_PASSWORD", importPrefix+"FROM_PASSWORD",
			"VARVE_TOKEN", importPrefix+"FROM_TOKEN")
		return nil, errors.New("the source: " + variables.Replace(sourceFlags.reword(err.Error())))
	}
	return source, nil
}
