package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// TopicStore creates, changes and deletes topics. Brokers read them through the LayoutStore.
//
// Each method changes many distinct topics in one transaction, whose round trips do not depend on their number. It
// returns an error or nil for each topic, and a topic that is refused does not hold back the others.
type TopicStore struct{ *connections }

// errAllRefused rolls back a change of the layout that has changed nothing.
var errAllRefused = errors.New("every topic was refused")

// changeTopics is changeLayout for count topics. change sets refusals[i] for each topic that it leaves alone.
func (s TopicStore) changeTopics(
	ctx context.Context, verb string, count int, change func(tx pgx.Tx, version int64, refusals []error) error,
) []error {
	if count == 0 {
		return nil
	}
	refusals := make([]error, count)
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		err := change(tx, version, refusals)
		if err == nil && !slices.Contains(refusals, nil) {
			return errAllRefused
		}
		return err
	})
	if err != nil && !errors.Is(err, errAllRefused) {
		return slices.Repeat([]error{fmt.Errorf("%s topics: %w", verb, err)}, count)
	}
	return refusals
}

// takenNamesSQL finds the names that are in use, and says of each whether its topic is live. A leader that has not yet
// heard of a deletion would acknowledge records sent to the name. So the name of a deleted topic stays taken until each
// of its leaders has released its partition or been fenced.
const takenNamesSQL = `
SELECT name, bool_or(live) FROM (
    SELECT name, true AS live FROM topics WHERE name = ANY($1) AND deleted_at IS NULL
     UNION ALL
    SELECT name, false FROM topics t
     WHERE name = ANY($1) AND deleted_at IS NOT NULL
       AND EXISTS (SELECT FROM partitions p JOIN sessions s ON s.id = p.leader WHERE p.topic_id = t.id AND NOT s.fenced)
) taken GROUP BY name`

const insertTopicsSQL = `
INSERT INTO topics (id, name, overrides, default_retention_ms, replication_factor, import, importing, layout_version)
SELECT id, name, overrides, default_retention_ms, nullif(factor, 0), import, import IS NOT NULL, $7
  FROM unnest($1::uuid[], $2::text[], $3::jsonb[], $4::bigint[], $5::smallint[], $6::jsonb[])
    AS n(id, name, overrides, default_retention_ms, factor, import)`

// Create adds topics.
func (s TopicStore) Create(ctx context.Context, topics []model.NewTopic) []error {
	names := column(topics, func(t model.NewTopic) string { return t.Name })
	partitions := 0
	for _, t := range topics {
		partitions += len(t.Leaders)
	}
	return s.changeTopics(ctx, "create", len(topics), func(tx pgx.Tx, version int64, refusals []error) error {
		var isLive map[string]bool
		var reads pgx.Batch
		reads.Queue(takenNamesSQL, names).Query(func(rows pgx.Rows) (err error) {
			isLive, err = collectMap[string, bool](rows)
			return err
		})
		capacity := queueTopicCapacity(&reads, len(topics), partitions)
		if err := tx.SendBatch(ctx, &reads).Close(); err != nil {
			return err
		}
		var accepted []model.NewTopic
		for i, t := range topics {
			switch live, taken := isLive[t.Name]; {
			case live:
				refusals[i] = model.ErrTopicExists
			case taken:
				refusals[i] = model.ErrTopicDeleting
			default:
				refusals[i] = capacity.take(1, len(t.Leaders))
			}
			if refusals[i] == nil {
				accepted = append(accepted, t)
			}
		}
		var batch pgx.Batch
		batch.Queue(insertTopicsSQL,
			column(accepted, func(t model.NewTopic) [16]byte { return t.ID }),
			column(accepted, func(t model.NewTopic) string { return t.Name }),
			column(accepted, func(t model.NewTopic) map[string]string { return t.Settings.Values }),
			column(accepted, func(t model.NewTopic) *int64 { return t.Settings.DefaultRetentionMs }),
			column(accepted, func(t model.NewTopic) int16 { return t.ReplicationFactor }),
			column(accepted, func(t model.NewTopic) *model.Import { return t.Import }), version)
		queuePartitions(&batch, column(accepted, func(t model.NewTopic) model.Growth {
			return model.Growth{Topic: t.ID, Leaders: t.Leaders, Epoch: t.Import.FirstEpoch()}
		}))
		return tx.SendBatch(ctx, &batch).Close()
	})
}

// topicCapacity is how many more topics and partitions the cluster may have.
type topicCapacity struct{ topics, partitions int }

// topicCapacitySQL counts topics and partitions only if the request could reach a limit. Otherwise it goes by the
// highest partition id, which is an upper bound on both.
const topicCapacitySQL = `
SELECT $3 - CASE WHEN made + $1 <= $3 THEN made ELSE (SELECT count(*) FROM topics WHERE deleted_at IS NULL) END,
       $4 - CASE WHEN made + $2 <= $4 THEN made
                 ELSE (SELECT count(*) FROM partitions JOIN topics t ON t.id = topic_id WHERE t.deleted_at IS NULL) END
  FROM (SELECT coalesce(max(id), 0) made FROM partitions) p`

// queueTopicCapacity returns a capacity that is filled in when the batch is sent. It is exact for requests of up to the
// given size, and stays so because changes of the layout take turns.
func queueTopicCapacity(batch *pgx.Batch, topics, partitions int) *topicCapacity {
	c := new(topicCapacity)
	queueRow(batch, []any{&c.topics, &c.partitions},
		topicCapacitySQL, topics, partitions, model.MaxTopics, model.MaxPartitions)
	return c
}

func (r *topicCapacity) take(topics, partitions int) error {
	switch {
	case topics > r.topics:
		return model.ErrTooManyTopics
	case partitions > r.partitions:
		return model.ErrTooManyPartitions
	}
	r.topics -= topics
	r.partitions -= partitions
	return nil
}

// insertPartitionsSQL adds empty partitions. If the topic reuses the name of a deleted one, a producer may carry its
// sequence numbers over from that. So every producer that exists then counts as forgotten, and may start at any number.
const insertPartitionsSQL = `
INSERT INTO partitions (topic_id, index, leader, leader_epoch, replay_from, forgotten_below)
SELECT topic, index, nullif(leader, ` + nobodySQL + `), epoch,
       (SELECT last_value FROM journal_ids),
       (SELECT coalesce(max(next_id), 0) FROM producer_ids
         WHERE EXISTS (SELECT FROM topics old
                        WHERE old.name = (SELECT name FROM topics WHERE id = n.topic) AND old.deleted_at IS NOT NULL))
  FROM unnest($1::uuid[], $2::int[], $3::uuid[], $4::int[]) AS n(topic, index, leader, epoch)`

func queuePartitions(batch *pgx.Batch, growths []model.Growth) {
	var topics, leaders [][16]byte
	var indexes []int
	var epochs []int32
	for _, g := range growths {
		for i, leader := range g.Leaders {
			topics = append(topics, g.Topic)
			indexes = append(indexes, g.Current+i)
			leaders, epochs = append(leaders, leader), append(epochs, g.Epoch)
		}
	}
	batch.Queue(insertPartitionsSQL, topics, indexes, leaders, epochs)
}

const partitionCountsSQL = `
SELECT (SELECT (SELECT count(*) FROM partitions WHERE topic_id = t.id) FROM topics t
         WHERE t.id = asked.id AND t.deleted_at IS NULL)
  FROM unnest($1::uuid[]) WITH ORDINALITY AS asked(id, place) ORDER BY place`

// AddPartitions grows live topics.
func (s TopicStore) AddPartitions(ctx context.Context, growths []model.Growth) []error {
	topicOf := func(g model.Growth) [16]byte { return g.Topic }
	added := 0
	for _, g := range growths {
		added += len(g.Leaders)
	}
	return s.changeTopics(ctx, "grow", len(growths), func(tx pgx.Tx, version int64, refusals []error) error {
		var counts []*int
		var reads pgx.Batch
		queueRows(&reads, &counts, pgx.RowTo[*int], partitionCountsSQL, column(growths, topicOf))
		capacity := queueTopicCapacity(&reads, 0, added)
		if err := tx.SendBatch(ctx, &reads).Close(); err != nil {
			return err
		}
		var accepted []model.Growth
		for i, g := range growths {
			switch {
			case counts[i] == nil:
				refusals[i] = model.ErrUnknownTopic
			case *counts[i] != g.Current:
				refusals[i] = model.ErrPartitionCount
			default:
				refusals[i] = capacity.take(0, len(g.Leaders))
			}
			if refusals[i] == nil {
				accepted = append(accepted, g)
			}
		}
		var writes pgx.Batch
		writes.Queue(`UPDATE topics SET layout_version = $2 WHERE id = ANY($1)`, column(accepted, topicOf), version)
		queuePartitions(&writes, accepted)
		return tx.SendBatch(ctx, &writes).Close()
	})
}

// Delete marks live topics as deleted. Their leaders then release them, and their rows and objects go in the
// background.
func (s TopicStore) Delete(ctx context.Context, topics []model.TopicID) []error {
	return s.updateLiveTopics(ctx, "delete", topics, `
UPDATE topics t SET layout_version = $1, deleted_at = now() WHERE id = ANY($2) AND deleted_at IS NULL`)
}

// updateLiveTopics runs an update of "topics t" that takes the layout's version, the topics' ids and then args. It
// refuses the topics that the update does not change.
func (s TopicStore) updateLiveTopics(
	ctx context.Context, verb string, topics []model.TopicID, sql string, args ...any,
) []error {
	return s.changeTopics(ctx, verb, len(topics), func(tx pgx.Tx, version int64, refusals []error) error {
		rows, _ := tx.Query(ctx, sql+` RETURNING t.id, true`, append([]any{version, topics}, args...)...)
		updated, err := collectMap[model.TopicID, bool](rows)
		for i, topic := range topics {
			if !updated[topic] {
				refusals[i] = model.ErrUnknownTopic
			}
		}
		return err
	})
}
