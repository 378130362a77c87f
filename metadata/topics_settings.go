package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

const storeSettingsSQL = `
UPDATE topics t SET overrides = n.overrides, default_retention_ms = n.default_retention_ms, layout_version = $4
  FROM unnest($1::uuid[], $2::jsonb[], $3::bigint[]) AS n(id, overrides, default_retention_ms) WHERE t.id = n.id`

// AlterSettings changes the settings of live topics. A topic that loses its override of retention.ms takes defaultMs.
func (s TopicStore) AlterSettings(ctx context.Context, changes []model.SettingsChange, defaultMs int64) []error {
	ids := column(changes, func(c model.SettingsChange) model.TopicID { return c.Topic })
	return s.changeTopics(ctx, "alter", len(changes), func(tx pgx.Tx, version int64, refusals []error) error {
		current, err := readSettings(ctx, tx, ids)
		if err != nil {
			return err
		}
		var topics []model.TopicID
		var edited []topicconfig.Stored
		for i, change := range changes {
			stored, live := current[change.Topic]
			if !live {
				refusals[i] = model.ErrUnknownTopic
				continue
			}
			var overrides map[string]string
			if overrides, refusals[i] = change.Edit(stored.Overrides()); refusals[i] == nil {
				topics = append(topics, change.Topic)
				edited = append(edited, topicconfig.Store(overrides, stored.DefaultRetention(defaultMs)))
			}
		}
		_, err = tx.Exec(ctx, storeSettingsSQL, topics,
			column(edited, func(e topicconfig.Stored) map[string]string { return e.Values }),
			column(edited, func(e topicconfig.Stored) *int64 { return e.DefaultRetentionMs }), version)
		return err
	})
}

func readSettings(ctx context.Context, tx pgx.Tx, ids []model.TopicID) (map[model.TopicID]topicconfig.Stored, error) {
	rows, _ := tx.Query(ctx, `
SELECT id, overrides, default_retention_ms FROM topics WHERE id = ANY($1) AND deleted_at IS NULL`, ids)
	defer rows.Close()
	settings := map[model.TopicID]topicconfig.Stored{}
	for rows.Next() {
		var id model.TopicID
		var stored topicconfig.Stored
		if err := rows.Scan(&id, &stored.Values, &stored.DefaultRetentionMs); err != nil {
			return nil, err
		}
		settings[id] = stored
	}
	return settings, rows.Err()
}

// SetReplicationFactors records the replication factor that is reported for each live topic.
func (s TopicStore) SetReplicationFactors(ctx context.Context, topics []model.TopicID, factors []int16) []error {
	return s.updateLiveTopics(ctx, "reassign", topics, `
UPDATE topics t SET layout_version = $1, replication_factor = n.factor
  FROM unnest($2::uuid[], $3::smallint[]) AS n(id, factor) WHERE t.id = n.id AND t.deleted_at IS NULL`, factors)
}
