// Package metadatatest gives tests databases that already have Varve's tables. The migrations run once in a test
// binary, whose TestMain must call pgtest.Main.
package metadatatest

import (
	"context"
	"testing"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
)

var migrated = pgtest.Template{
	Fill: func(url string) error {
		database, err := metadata.Open(context.Background(), url)
		if err == nil {
			database.Close()
		}
		return err
	},
	// The migrations fill these columns by chance or by the clock, so each copy needs values of its own.
	AfterCopy: `
UPDATE cluster SET id = DEFAULT, peer_secret = DEFAULT;
UPDATE catalog SET reviewed_at = DEFAULT`,
}

// URL returns the connection string of a database that is as metadata.Open leaves an empty one. Each belongs to a
// cluster of its own, and is dropped when the test ends.
func URL(t testing.TB) string {
	t.Helper()
	return migrated.URL(t)
}
