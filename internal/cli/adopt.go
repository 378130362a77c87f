package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/recovery/adopt"
	"github.com/varvelog/varve/tiering/bucket"
)

func adoptCommand() *cli.Command {
	return &cli.Command{
		Name:  "adopt",
		Usage: "go on from a copy of the database, or from one that has lost its last commits",
		Description: withExamples(
			"Makes this database the cluster's own, and retires every other copy of it for good. Whatever it lacks\n"+
				"stays lost. Stop all brokers first. A database that is behind the bucket is refused: restore instead.",
			"varve adopt --postgres postgres://varve@standby/varve --bucket 's3://events/varve?region=eu-west-1'"),
		Flags:  []cli.Flag{postgresFlag("the database to go on from"), bucketFlag(), brokersStoppedFlag()},
		Action: recoveryAction("--postgres and --bucket; see 'varve adopt --help'", runAdopt),
	}
}

func runAdopt(c *cli.Context, b bucket.Bucket) error {
	if err := requireStopped(c, b); err != nil {
		return err
	}
	if err := adopt.Run(c.Context, c.String("postgres"), b); err != nil {
		return err
	}
	say(c, "Adopted the database. Every other copy of it is retired for good: start brokers on this one.")
	return nil
}
