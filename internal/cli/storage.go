package cli

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
)

func postgresFlag(usage string) cli.Flag {
	return &cli.StringFlag{Name: "postgres", Usage: usage + ", as a postgres:// `URL`"}
}

func bucketFlag() cli.Flag {
	return &cli.StringFlag{Name: "bucket", Usage: "the bucket, as the s3://, minio:// or file:// `URL` that the brokers use"}
}

// openBucket opens --bucket, and makes one request so that a mistake in it gets its advice.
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

// onlyFlags does not repeat an operand, which may be a URL with a password.
func onlyFlags(c *cli.Context) error {
	if c.Args().Present() {
		return errors.New(c.Command.Name + " takes only flags; see '" + c.Command.HelpName + " --help'")
	}
	return nil
}

func offsetRange(first, last int64) string {
	if first == last {
		return fmt.Sprint(first)
	}
	return fmt.Sprintf("%d-%d", first, last)
}
