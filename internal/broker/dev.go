package broker

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/varvelog/varve/base/privatepg"
)

const devDatabaseFolder = "postgres"

// RunDev runs a broker with a private Postgres and a file bucket, both under
// its data folder, until ctx ends. It calls ready once the broker serves.
func RunDev(ctx context.Context, config Config, ready func(*Broker)) (err error) {
	if err := errors.Join(privatepg.Supported(), privatepg.UnsetVariables()); err != nil {
		return err
	}
	if config.DataDir, err = filepath.Abs(config.DataDir); err != nil {
		return err
	}
	bucketDir := filepath.Join(config.DataDir, "bucket")
	if err := os.MkdirAll(bucketDir, 0o700); err != nil {
		return fmt.Errorf("cannot use the data folder: give --data-dir a folder that this user may write (%w)", err)
	}
	config.BucketURL = (&url.URL{Scheme: "file", Path: bucketDir}).String()
	// Ports and the folder come first: a clash should not wait for initdb.
	b, err := New(ctx, config)
	if err != nil {
		return err
	}
	databaseDir := filepath.Join(config.DataDir, devDatabaseFolder)
	postgres, err := privatepg.Start(ctx, privatepg.Config{Dir: databaseDir, Logger: config.Logger})
	if err != nil {
		b.Close()
		return err
	}
	b.config.PostgresURL = postgres.URL()

	// If Postgres exits, the broker stops at once, since it could not hand anything over.
	alive, crash := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer crash()
		select {
		case <-b.Ready():
			ready(b)
		case <-postgres.Done():
		case <-alive.Done():
		}
		select {
		case <-postgres.Done():
		case <-alive.Done():
		}
	})
	err = b.Run(alive, ctx)
	crash()
	watcher.Wait()
	return errors.Join(err, postgres.Stop())
}

// WithDevDatabase runs the private Postgres of a data folder of RunDev, which
// must be stopped, for as long as use takes.
func WithDevDatabase(ctx context.Context, dataDir string, use func(url string) error) error {
	if err := errors.Join(privatepg.Supported(), privatepg.UnsetVariables()); err != nil {
		return err
	}
	dir, err := filepath.Abs(filepath.Join(dataDir, devDatabaseFolder))
	if err == nil {
		_, err = os.Stat(dir)
	}
	if err != nil {
		return fmt.Errorf("this is not a data folder of 'varve dev': %w", err)
	}
	postgres, err := privatepg.Start(ctx, privatepg.Config{Dir: dir})
	if err != nil {
		return err
	}
	return errors.Join(use(postgres.URL()), postgres.Stop())
}
