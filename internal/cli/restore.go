package cli

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/tiering/bucket"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name:  "restore",
		Usage: "rebuild a lost database from the bucket",
		Description: withExamples(
			"Fills an empty database up to each partition's last checkpoint, and retires the old database for good.\n"+
				"It refuses while an old broker is serving. If it is interrupted, run it again.",
			"varve restore --bucket 's3://events/varve?region=eu-west-1' --dry-run",
			"varve restore --bucket 's3://events/varve?region=eu-west-1' --postgres postgres://varve@db/varve2"),
		Flags: []cli.Flag{
			postgresFlag("the new, empty database"), bucketFlag(),
			listFlag("journal-bucket",
				"`URL` of a journal bucket of the cluster, whose old objects are then deleted later; may be repeated"),
			switchFlag("dry-run", "only report what would be restored; --postgres may be left out"),
			brokersStoppedFlag(), jsonFlag(),
		},
		Action: recoveryAction("--postgres, an empty database, and --bucket; for a drill, add --dry-run", runRestore),
	}
}

func runRestore(c *cli.Context, b bucket.Bucket) error {
	journal, err := openJournalBuckets(c)
	if err != nil {
		return err
	}
	run := restore.DryRun
	if !c.Bool("dry-run") {
		if err := requireStopped(c, b); err != nil {
			return err
		}
		run = restore.Run
	}
	report, err := run(c.Context, c.String("postgres"), b, journal...)
	if err != nil {
		return err
	}
	if err := show(c, report, func(p *page) { drawRestore(p, report) }); err != nil {
		return err
	}
	return concludeRestore(c, report)
}

func drawRestore(p *page, report restore.Report) {
	p.table("TOPIC", "PARTITION", "START", "END", "ABORTED", "LOST OFFSETS")
	for _, partition := range report.Partitions {
		var lost repeated
		for _, gap := range partition.Gaps {
			lost = append(lost, offsetRange(gap.First, gap.Last))
		}
		p.row(partition.Topic, partition.Partition, partition.Start, partition.End, partition.Aborted, lost.String())
	}
	if len(report.Unreadable) > 0 {
		p.table("UNREADABLE", "DETAIL")
	}
	for _, u := range report.Unreadable {
		p.row(u.Object, u.Detail)
	}
}

// concludeRestore says what the operator must know or do next. It fails if records may be lost.
func concludeRestore(c *cli.Context, report restore.Report) error {
	say(c, "Topics, settings and %s are as of %s; %d lay past the end of a log and moved back to it.",
		english.Plural(report.GroupOffsets, "group offset", ""), report.CatalogTime.Format(time.RFC3339),
		report.ClampedOffsets)
	if report.RewoundOffsets > 0 {
		say(c, "%s went back to %s, before the first lost record, so that pipelines redo their lost output.",
			english.Plural(report.RewoundOffsets, "group offset", ""), report.OffsetsTime.Format(time.RFC3339))
	}
	if len(report.GroupsFromStart) > 0 {
		say(c, "These groups had not committed in some partitions by then, and will read those from the start: %q. "+
			"If one began later, move it with 'varve group reset-offsets' before starting it.", report.GroupsFromStart)
	}
	if report.OffsetsMayBeAhead {
		say(c, "The catalog from before the lost records is missing, so group offsets may be ahead of "+
			"their lost output: move pipelines back with 'varve group reset-offsets'.")
	}
	if report.DryRun {
		say(c, "Nothing was changed. Without --dry-run, this retires the old database for good.")
	} else {
		say(c, "Restored cluster %s. The old database is retired for good: start brokers on the new one.",
			report.ClusterID)
	}
	gaps := 0
	for _, p := range report.Partitions {
		gaps += len(p.Gaps)
	}
	if gaps+len(report.Unreadable) > 0 {
		return fmt.Errorf("RECORDS MAY BE LOST: the bucket has %s and %s, listed above; "+
			"consumers get an error at a gap",
			english.Plural(gaps, "gap", ""), english.Plural(len(report.Unreadable), "unreadable object", ""))
	}
	return nil
}
