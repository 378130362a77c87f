package cli

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/journalbuckets"
)

func postgresFlag(usage string) cli.Flag {
	return textFlag("postgres", usage+", as a postgres:// `URL`")
}

func bucketFlag() cli.Flag {
	return textFlag("bucket", "the bucket, as the s3://, minio:// or file:// `URL` that the brokers use")
}

func brokersStoppedFlag() cli.Flag {
	return switchFlag("brokers-stopped", "say that the brokers which cannot be reached from here have stopped")
}

// openBucket opens --bucket. It makes one request, so that a mistake in the URL is reported with advice.
func openBucket(c *cli.Context) (bucket.Bucket, error) {
	url := c.String("bucket")
	if url == "" {
		return nil, fmt.Errorf("%s needs --bucket; see '%s --help'", c.Command.Name, c.Command.HelpName)
	}
	b, err := bucket.Open(c.Context, url)
	if err != nil {
		return nil, err
	}
	_, err = catalog.Keys(c.Context, b)
	return b, bucket.Explain(url, err)
}

func openJournalBuckets(c *cli.Context) ([]journalbuckets.Opened, error) {
	return journalbuckets.Open(c.Context, c.String("bucket"), journalBucketURLs(c))
}

// recoveryAction returns the action of a command that takes no operands and works on --postgres and --bucket. Only a
// dry run may leave out --postgres. needs completes the error about that.
func recoveryAction(needs string, action func(*cli.Context, bucket.Bucket) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if err := onlyFlags(c); err != nil {
			return err
		}
		if c.String("postgres") == "" && !c.Bool("dry-run") {
			return fmt.Errorf("%s needs %s", c.Command.Name, needs)
		}
		b, err := openBucket(c)
		if err != nil {
			return err
		}
		return action(c, b)
	}
}

// requireStopped fails if brokers may still be using the database that a command is about to retire.
func requireStopped(c *cli.Context, b bucket.Bucket) error {
	err := binding.RequireStopped(c.Context, b)
	if errors.Is(err, binding.ErrUnasked) && c.Bool("brokers-stopped") {
		return nil
	}
	return err
}
