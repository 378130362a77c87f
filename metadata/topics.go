package metadata

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

// Every broker holds every topic and partition in memory.
const (
	maxTopics     = 50_000
	maxPartitions = 200_000
)

// Refusals of a change to a topic. None of them changes anything.
var (
	ErrTopicExists    = errors.New("the topic already exists")
	ErrTopicDeleting  = errors.New("a topic of that name is still being deleted")
	ErrUnknownTopic   = errors.New("no such topic")
	ErrPartitionCount = errors.New("the topic's partition count has changed")

	ErrTooManyTopics     = fmt.Errorf("a cluster holds at most %d topics", maxTopics)
	ErrTooManyPartitions = fmt.Errorf("a cluster holds at most %d partitions", maxPartitions)
)

// A leader that has not yet heard of a deletion would acknowledge records sent
// to the name, so the name stays taken until each has released or been fenced.
const nameStateSQL = `
SELECT EXISTS (SELECT FROM topics WHERE name = $1 AND deleted_at IS NULL),
       EXISTS (SELECT FROM topics t
                 JOIN partitions p ON p.topic_id = t.id
                 JOIN sessions s ON s.id = p.leader
                WHERE t.name = $1 AND t.deleted_at IS NOT NULL AND NOT s.fenced)`

// CreateTopic adds a topic with one partition for each of leaders.
func (s *Store) CreateTopic(ctx context.Context, name string, overrides map[string]string, leaders []SessionID) (TopicID, error) {
	id := uuid.New()
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		var exists, deleting bool
		if err := tx.QueryRow(ctx, nameStateSQL, name).Scan(&exists, &deleting); err != nil {
			return err
		}
		switch {
		case exists:
			return ErrTopicExists
		case deleting:
			return ErrTopicDeleting
		}
		_, err := tx.Exec(ctx, `
INSERT INTO topics (id, name, overrides, layout_version) VALUES ($1, $2, coalesce($3::jsonb, '{}'), $4)`,
			id, name, overrides, version)
		if err != nil {
			return err
		}
		return insertPartitions(ctx, tx, id, 0, leaders)
	})
	if err != nil {
		return TopicID{}, fmt.Errorf("create topic %q: %w", name, err)
	}
	return id, nil
}

// Where the name is reused, a producer may carry its sequence numbers over from
// the deleted topic, so every producer that exists counts as forgotten.
func insertPartitions(ctx context.Context, tx pgx.Tx, topic TopicID, first int, leaders []SessionID) error {
	if err := checkRoomFor(ctx, tx, len(leaders)); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `
INSERT INTO partitions (topic_id, index, leader, replay_from, forgotten_below)
SELECT $1, $2 + n - 1, nullif(leader, '00000000-0000-0000-0000-000000000000'),
       (SELECT last_value FROM journal_ids),
       (SELECT coalesce(max(next_id), 0) FROM producer_ids
         WHERE EXISTS (SELECT FROM topics new JOIN topics old USING (name)
                        WHERE new.id = $1 AND old.deleted_at IS NOT NULL))
  FROM unnest($3::uuid[]) WITH ORDINALITY AS l(leader, n)`, topic, first, leaders)
	return err
}

// checkRoomFor is exact, since changes of the layout take turns. The highest
// id bounds the number of partitions, which spares most clusters the count.
func checkRoomFor(ctx context.Context, tx pgx.Tx, partitions int) error {
	var tooManyTopics, tooManyPartitions bool
	err := tx.QueryRow(ctx, `
SELECT CASE WHEN made < $2 THEN false ELSE (SELECT count(*) FROM topics WHERE deleted_at IS NULL) > $2 END,
       CASE WHEN made + $1 <= $3 THEN false
            ELSE (SELECT count(*) FROM partitions JOIN topics t ON t.id = topic_id WHERE t.deleted_at IS NULL) + $1 > $3 END
  FROM (SELECT coalesce(max(id), 0) made FROM partitions) p`, partitions, maxTopics, maxPartitions).Scan(&tooManyTopics, &tooManyPartitions)
	switch {
	case tooManyTopics:
		return ErrTooManyTopics
	case tooManyPartitions:
		return ErrTooManyPartitions
	}
	return err
}

// changeTopic is changeLayout for one live topic.
func (s *Store) changeTopic(ctx context.Context, id TopicID, change func(tx pgx.Tx) error) error {
	return s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		tag, err := tx.Exec(ctx, `UPDATE topics SET layout_version = $2 WHERE id = $1 AND deleted_at IS NULL`, id, version)
		if err != nil {
			return err
		}
		if tag.RowsAffected() == 0 {
			return ErrUnknownTopic
		}
		return change(tx)
	})
}

// AddPartitions appends one partition for each of leaders to a topic that has
// exactly current partitions.
func (s *Store) AddPartitions(ctx context.Context, id TopicID, current int, leaders []SessionID) error {
	return s.changeTopic(ctx, id, func(tx pgx.Tx) error {
		var count int
		if err := tx.QueryRow(ctx, `SELECT count(*) FROM partitions WHERE topic_id = $1`, id).Scan(&count); err != nil {
			return err
		}
		if count != current {
			return ErrPartitionCount
		}
		return insertPartitions(ctx, tx, id, current, leaders)
	})
}

// AlterTopic replaces a topic's overrides by what edit makes of the current
// ones. An error from edit is returned and changes nothing.
func (s *Store) AlterTopic(ctx context.Context, id TopicID, edit func(map[string]string) (map[string]string, error)) error {
	return s.changeTopic(ctx, id, func(tx pgx.Tx) error {
		var overrides map[string]string
		if err := tx.QueryRow(ctx, `SELECT overrides FROM topics WHERE id = $1`, id).Scan(&overrides); err != nil {
			return err
		}
		overrides, err := edit(overrides)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `UPDATE topics SET overrides = coalesce($2::jsonb, '{}') WHERE id = $1`, id, overrides)
		return err
	})
}

// DeleteTopic marks a topic as deleted. Its leaders then release it, and its
// rows and objects go in the background.
func (s *Store) DeleteTopic(ctx context.Context, id TopicID) error {
	return s.changeTopic(ctx, id, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `UPDATE topics SET deleted_at = now() WHERE id = $1`, id)
		return err
	})
}
