package metadata

import (
	"context"

	"github.com/varvelog/varve/metadata/model"
)

// This file is for a rolling upgrade from the first release, whose brokers cannot read the journal's current format.

// recentFirstReleaseSQL says whether the cluster has a broker of the first release. Until it is fenced, it can renew
// its lease however long Postgres was down. One that has stopped in the last ten minutes counts too, since it may be
// restarting, or the upgrade may be called off.
const recentFirstReleaseSQL = `
EXISTS (SELECT FROM sessions WHERE NOT reads_producer_archives
                               AND (NOT fenced OR lease_expires > now() - interval '10 minutes'))`

// FirstReleaseLeaderships returns the live partitions that are led by brokers of the first release.
func (s JournalStore) FirstReleaseLeaderships(ctx context.Context) ([]model.Leadership, error) {
	return queryStructs[model.Leadership](ctx, s.connections, "look for the partitions of older brokers", `
SELECT p.id, p.leader, p.leader_epoch
  FROM sessions s JOIN partitions p ON p.leader = s.id JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
 WHERE NOT s.fenced AND s.id NOT IN (TABLE journal_writers)`)
}

// StopAdmittingFirstRelease makes the schema refuse the first release, once its last broker has gone.
func (s JournalStore) StopAdmittingFirstRelease(ctx context.Context) error {
	const journalFormatMigration = 14
	return s.exec(ctx, "stop admitting the first release", `
UPDATE cluster SET min_migration = $1 WHERE min_migration < $1 AND NOT `+recentFirstReleaseSQL, journalFormatMigration)
}
