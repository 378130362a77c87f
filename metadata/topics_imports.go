package metadata

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// ExcludeFirstRelease makes the schema refuse the first release, whose brokers would let producers write to an
// importing topic. It returns model.ErrFirstRelease if the cluster still has one.
func (s TopicStore) ExcludeFirstRelease(ctx context.Context) error {
	const importMigration = 18
	tag, err := s.pool.Exec(ctx, `
UPDATE cluster SET min_migration = greatest(min_migration, $1) WHERE NOT `+recentFirstReleaseSQL, importMigration)
	if err == nil && tag.RowsAffected() == 0 {
		return model.ErrFirstRelease
	}
	return failedTo("look for brokers of the first release", err)
}

// importsSQL is one statement, so it misses no records that a checkpoint is moving out of the journal.
const importsSQL = `
SELECT t.id, t.import, logs.*
  FROM topics t JOIN (
       SELECT min(leader_epoch), max(leader_epoch), array_agg(greatest(tiered_end, j.end_offset) ORDER BY index),
              topic_id
         FROM partitions LEFT JOIN (` + journalEndsSQL + `) j USING (id)
        WHERE topic_id = ANY($1) GROUP BY topic_id) logs ON logs.topic_id = t.id
 WHERE t.deleted_at IS NULL`

const storeImportsSQL = `
UPDATE topics t SET import = n.import, importing = n.importing, layout_version = $4
  FROM unnest($1::uuid[], $2::jsonb[], $3::boolean[]) AS n(id, import, importing) WHERE t.id = n.id`

// errUnchanged keeps a topic that needs no change from raising the layout's version.
var errUnchanged = errors.New("the topic needs no change")

// storedImport is a live topic's import, and its logs at the same moment.
type storedImport struct {
	current *model.Import
	logs    model.ImportedLogs
}

// ChangeImports changes the imports of live topics. An Edit that returns its argument changes nothing.
func (s TopicStore) ChangeImports(ctx context.Context, changes []model.ImportChange) []error {
	ids := column(changes, func(c model.ImportChange) model.TopicID { return c.Topic })
	errs := s.changeTopics(ctx, "import", len(changes), func(tx pgx.Tx, version int64, refusals []error) error {
		stored, err := readImports(ctx, tx, ids)
		if err != nil {
			return err
		}
		var topics []model.TopicID
		var edited []*model.Import
		changesState := false
		for i, change := range changes {
			was, live := stored[change.Topic]
			if !live {
				refusals[i] = model.ErrUnknownTopic
				continue
			}
			next, err := change.Edit(was.current, was.logs)
			if refusals[i] = err; err == nil && next == was.current {
				refusals[i] = errUnchanged
			} else if err == nil {
				topics, edited = append(topics, change.Topic), append(edited, next)
				changesState = changesState || next == nil || !was.current.Is(next.State)
			}
		}
		var batch pgx.Batch
		batch.Queue(storeImportsSQL, topics, edited, column(edited, (*model.Import).Unfinished), version)
		batch.Queue(`UPDATE cluster SET import_version = import_version + 1 WHERE $1`, changesState)
		return tx.SendBatch(ctx, &batch).Close()
	})
	for i, err := range errs {
		if errors.Is(err, errUnchanged) {
			errs[i] = nil
		}
	}
	return errs
}

func readImports(ctx context.Context, tx pgx.Tx, ids []model.TopicID) (map[model.TopicID]storedImport, error) {
	rows, _ := tx.Query(ctx, importsSQL, ids)
	defer rows.Close()
	stored := map[model.TopicID]storedImport{}
	for rows.Next() {
		var id model.TopicID
		var s storedImport
		if err := rows.Scan(&id, &s.current, &s.logs.LowestEpoch, &s.logs.HighestEpoch, &s.logs.Ends, nil); err != nil {
			return nil, err
		}
		stored[id] = s
	}
	return stored, rows.Err()
}

// WaiveMarkers records that importing partitions owe no markers for these transactions, which took them in before they
// were adopted and have no records there.
func (s JournalStore) WaiveMarkers(ctx context.Context, owed []model.TransactionPartition) error {
	if len(owed) == 0 {
		return nil
	}
	return s.exec(ctx, "take importing partitions out of transactions", `
DELETE FROM transaction_partitions tp
 USING unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS m(partition_id, producer_id, serial), partitions p, topics t
 WHERE (tp.partition_id, tp.producer_id, tp.serial) = (m.partition_id, m.producer_id, m.serial)
   AND p.id = m.partition_id AND t.id = p.topic_id AND t.importing`,
		column(owed, func(m model.TransactionPartition) int64 { return m.Partition }),
		column(owed, func(m model.TransactionPartition) int64 { return m.ProducerID }),
		column(owed, func(m model.TransactionPartition) int64 { return m.Serial }))
}
