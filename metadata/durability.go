package metadata

import (
	"context"
	"fmt"
	"strings"

	"github.com/varvelog/varve/metadata/model"
)

// unsafeSettingsSQL names the settings that are off and must be on. They belong
// to the whole server, so a connection cannot pin them as it does synchronous_commit.
const unsafeSettingsSQL = `ARRAY(SELECT s FROM unnest('{fsync,full_page_writes}'::text[]) s WHERE current_setting(s) = 'off')`

// RequireDurable returns ErrNotDurable unless Postgres writes its commits safely to disk.
func (s *Database) RequireDurable(ctx context.Context) error {
	var off []string
	if err := s.pool.QueryRow(ctx, `SELECT `+unsafeSettingsSQL).Scan(&off); err != nil {
		return fmt.Errorf("read the settings of Postgres: %w", err)
	}
	return notDurableError(off)
}

func notDurableError(off []string) error {
	if len(off) == 0 {
		return nil
	}
	return fmt.Errorf("the Postgres server has %s off, so %w: set it to on or, only where the server's storage "+
		"is safe without it, give --trust-postgres-storage", strings.Join(off, " and "), model.ErrNotDurable)
}
