package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "compare the database with the bucket, changing neither",
		Description: withExamples("Fails on a database that is not the bucket's own, missing objects, gaps, "+
			"overlaps and lifecycle rules that lose records.\n"+
			"Orphans and versioning are listed, but are not damage. Brokers may be running.",
			"varve check --postgres postgres://varve@db/varve --bucket 's3://events/varve?region=eu-west-1'",
			"varve check --deep --json"),
		Flags: []cli.Flag{
			postgresFlag("the database"),
			bucketFlag(),
			byDefault("the brokers' URLs", listFlag("journal-bucket",
				"`URL` by which a journal bucket is reached from here; may be repeated")),
			switchFlag("deep", "also read every index and batch, and verify their checksums"),
			jsonFlag(),
		},
		Action: recoveryAction("--postgres and --bucket; see 'varve check --help'", runCheck),
	}
}

func runCheck(c *cli.Context, b bucket.Bucket) error {
	journal, err := openJournalBuckets(c)
	if err != nil {
		return err
	}
	store, err := metadata.OpenReadOnly(c.Context, c.String("postgres"))
	if err != nil {
		return err
	}
	defer store.Close()
	report, err := check.Run(c.Context, store, b, c.Bool("deep"), journal...)
	if err != nil {
		return err
	}
	if err := show(c, report, func(p *page) { drawCheck(p, report) }); err != nil {
		return err
	}
	if len(report.Damage) > 0 {
		return fmt.Errorf("found damage in %s", english.Plural(len(report.Damage), "place", ""))
	}
	if slices.ContainsFunc(report.Warnings, bucketcheck.Warning.LosesRecords) {
		return errors.New("a lifecycle rule of the bucket will lose records; remove it, or keep it off this prefix")
	}
	return nil
}

func drawCheck(p *page, report check.Report) {
	p.table("OBJECTS", "SIZE", "VERIFIED", "DAMAGE", "ORPHANS")
	p.row(report.Objects, humanize.IBytes(uint64(report.Bytes)), humanize.IBytes(uint64(report.VerifiedBytes)),
		len(report.Damage), len(report.Orphans))
	if len(report.Orphans) > 0 {
		p.table("ORPHAN", "SIZE", "WRITTEN")
	}
	for _, o := range report.Orphans {
		if o.JournalBucket != "" {
			o.Object += " in " + o.JournalBucket
		}
		p.row(o.Object, humanize.IBytes(uint64(o.Bytes)), o.Modified.Format(time.RFC3339))
	}
	if len(report.Warnings) > 0 {
		p.table("WARNING", "DETAIL")
	}
	for _, w := range report.Warnings {
		p.row(w.Kind, w.Detail)
	}
	if len(report.Damage) > 0 {
		p.table("DAMAGE", "TOPIC", "PARTITION", "OFFSETS", "OBJECT", "DETAIL")
	}
	for _, d := range report.Damage {
		if d.Topic == "" {
			p.row(d.Kind, "", "", "", d.Object, d.Detail)
		} else {
			p.row(d.Kind, d.Topic, d.Partition, offsetRange(d.First, d.Last), d.Object, d.Detail)
		}
	}
}
