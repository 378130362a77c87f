package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// TopicStore creates, changes and deletes topics.
type TopicStore struct{ *connections }

// The methods here change many distinct topics in one transaction, whose round
// trips do not depend on their number. Each returns an error or nil for each
// topic, and a topic that is refused does not hold back the others.

// errAllRefused rolls back a change of the layout that has changed nothing.
var errAllRefused = errors.New("every topic was refused")

// changeTopics is changeLayout for count topics. change fills in the refusals.
func (s *connections) changeTopics(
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

// A leader that has not yet heard of a deletion would acknowledge records sent
// to the name, so the name stays taken until each has released or been fenced.
const takenNamesSQL = `
SELECT name, true FROM topics WHERE name = ANY($1) AND deleted_at IS NULL
 UNION ALL
SELECT name, false FROM topics t
 WHERE name = ANY($1) AND deleted_at IS NOT NULL
   AND EXISTS (SELECT FROM partitions p JOIN sessions s ON s.id = p.leader WHERE p.topic_id = t.id AND NOT s.fenced)`

const insertTopicsSQL = `
INSERT INTO topics (id, name, overrides, default_retention_ms, replication_factor, layout_version)
SELECT id, name, overrides, default_retention_ms, nullif(factor, 0), $6
  FROM unnest($1::uuid[], $2::text[], $3::jsonb[], $4::bigint[], $5::smallint[])
    AS n(id, name, overrides, default_retention_ms, factor)`

// Create adds topics.
func (s TopicStore) Create(ctx context.Context, topics []model.NewTopic) []error {
	return s.changeTopics(ctx, "create", len(topics), func(tx pgx.Tx, version int64, refusals []error) error {
		taken, room, err := readNamesAndRoom(ctx, tx, topics)
		if err != nil {
			return err
		}
		var accepted []model.NewTopic
		for i, t := range topics {
			if refusals[i] = taken[t.Name]; refusals[i] == nil {
				refusals[i] = room.take(1, len(t.Leaders))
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
			column(accepted, func(t model.NewTopic) int16 { return t.ReplicationFactor }), version)
		queuePartitions(&batch, column(accepted, func(t model.NewTopic) model.Growth {
			return model.Growth{Topic: t.ID, Leaders: t.Leaders}
		}))
		return tx.SendBatch(ctx, &batch).Close()
	})
}

// readNamesAndRoom returns the refusal for each name that is taken.
func readNamesAndRoom(ctx context.Context, tx pgx.Tx, topics []model.NewTopic) (map[string]error, *topicRoom, error) {
	partitions := 0
	for _, t := range topics {
		partitions += len(t.Leaders)
	}
	names, taken := column(topics, func(t model.NewTopic) string { return t.Name }), map[string]error{}
	var batch pgx.Batch
	batch.Queue(takenNamesSQL, names).Query(func(rows pgx.Rows) error {
		var name string
		var live bool
		_, err := pgx.ForEachRow(rows, []any{&name, &live}, func() error {
			if live {
				taken[name] = model.ErrTopicExists
			} else if taken[name] == nil {
				taken[name] = model.ErrTopicDeleting
			}
			return nil
		})
		return err
	})
	room := queueTopicRoom(&batch, len(topics), partitions)
	return taken, room, tx.SendBatch(ctx, &batch).Close()
}

// topicRoom is how many more topics and partitions the cluster may have.
type topicRoom struct{ topics, partitions int }

// The highest id bounds the number of partitions, and so of topics. That spares
// the count unless the request could reach a limit.
const topicRoomSQL = `
SELECT $3 - CASE WHEN made + $1 <= $3 THEN made ELSE (SELECT count(*) FROM topics WHERE deleted_at IS NULL) END,
       $4 - CASE WHEN made + $2 <= $4 THEN made
                 ELSE (SELECT count(*) FROM partitions JOIN topics t ON t.id = topic_id WHERE t.deleted_at IS NULL) END
  FROM (SELECT coalesce(max(id), 0) made FROM partitions) p`

// queueTopicRoom returns a room that is filled in when the batch is sent. It is
// exact for up to the given numbers, since changes of the layout take turns.
func queueTopicRoom(batch *pgx.Batch, topics, partitions int) *topicRoom {
	room := new(topicRoom)
	batch.Queue(topicRoomSQL, topics, partitions, model.MaxTopics, model.MaxPartitions).QueryRow(func(row pgx.Row) error {
		return row.Scan(&room.topics, &room.partitions)
	})
	return room
}

func (r *topicRoom) take(topics, partitions int) error {
	switch {
	case topics > r.topics:
		return model.ErrTooManyTopics
	case partitions > r.partitions:
		return model.ErrTooManyPartitions
	}
	r.topics, r.partitions = r.topics-topics, r.partitions-partitions
	return nil
}

// Where the name is reused, a producer may carry its sequence numbers over from
// the deleted topic, so every producer that exists counts as forgotten.
const insertPartitionsSQL = `
INSERT INTO partitions (topic_id, index, leader, replay_from, forgotten_below)
SELECT topic, index, nullif(leader, '00000000-0000-0000-0000-000000000000'),
       (SELECT last_value FROM journal_ids),
       (SELECT coalesce(max(next_id), 0) FROM producer_ids
         WHERE EXISTS (SELECT FROM topics old
                        WHERE old.name = (SELECT name FROM topics WHERE id = n.topic) AND old.deleted_at IS NOT NULL))
  FROM unnest($1::uuid[], $2::int[], $3::uuid[]) AS n(topic, index, leader)`

func queuePartitions(batch *pgx.Batch, growths []model.Growth) {
	var topics, leaders [][16]byte
	var indexes []int
	for _, g := range growths {
		for i, leader := range g.Leaders {
			topics, indexes, leaders = append(topics, g.Topic), append(indexes, g.Current+i), append(leaders, leader)
		}
	}
	batch.Queue(insertPartitionsSQL, topics, indexes, leaders)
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
		reads.Queue(partitionCountsSQL, column(growths, topicOf)).Query(func(rows pgx.Rows) (err error) {
			counts, err = pgx.CollectRows(rows, pgx.RowTo[*int])
			return err
		})
		room := queueTopicRoom(&reads, 0, added)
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
				refusals[i] = room.take(0, len(g.Leaders))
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

// Delete marks live topics as deleted. Their leaders then release them,
// and their rows and objects go in the background.
func (s TopicStore) Delete(ctx context.Context, topics []model.TopicID) []error {
	return s.updateLiveTopics(ctx, "delete", topics, `
UPDATE topics SET layout_version = $1, deleted_at = now() WHERE id = ANY($2) AND deleted_at IS NULL RETURNING id`)
}

// updateLiveTopics runs an update that takes the layout's version, the topics'
// ids and then args. It refuses the topics whose ids the update does not return.
func (s TopicStore) updateLiveTopics(ctx context.Context, verb string, topics []model.TopicID, sql string, args ...any) []error {
	return s.changeTopics(ctx, verb, len(topics), func(tx pgx.Tx, version int64, refusals []error) error {
		updated := map[model.TopicID]bool{}
		var id model.TopicID
		rows, _ := tx.Query(ctx, sql, append([]any{version, topics}, args...)...)
		_, err := pgx.ForEachRow(rows, []any{&id}, func() error { updated[id] = true; return nil })
		for i, topic := range topics {
			if !updated[topic] {
				refusals[i] = model.ErrUnknownTopic
			}
		}
		return err
	})
}
