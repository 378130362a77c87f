package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// LayoutStore reads the layout.
type LayoutStore struct{ *connections }

const hintChannel = "varve_layout"

// A read-only store does not migrate, so its schema may lack the last two columns.
const (
	changedTopicsSQL = selectTopicsSQL + `t.default_retention_ms,
       coalesce(t.replication_factor, 1)` + fromChangedTopicsSQL

	changedTopicsOfAnySchemaSQL = selectTopicsSQL + `(to_jsonb(t) ->> 'default_retention_ms')::bigint,
       coalesce((to_jsonb(t) ->> 'replication_factor')::int, 1)` + fromChangedTopicsSQL
)

const selectTopicsSQL = `
SELECT t.id, t.name, t.overrides, t.deleted_at IS NOT NULL, p.ids, p.leaders, p.epochs, p.starts, `

const fromChangedTopicsSQL = `
  FROM topics t,
       LATERAL (SELECT array_agg(id ORDER BY index) ids,
                       array_agg(coalesce(leader, '00000000-0000-0000-0000-000000000000') ORDER BY index) leaders,
                       array_agg(leader_epoch ORDER BY index) epochs,
                       array_agg(log_start ORDER BY index) starts
                  FROM partitions WHERE topic_id = t.id) p
 WHERE t.layout_version > $1
 ORDER BY t.layout_version`

// Read returns what changed after version since, in one round trip. The
// version is read first and the brokers last, so a change may be returned
// twice but is never missed, and a leader that is not listed is fenced. A
// read-only store returns no brokers.
func (s LayoutStore) Read(ctx context.Context, since int64) (model.LayoutChange, error) {
	var change model.LayoutChange
	var batch pgx.Batch
	batch.Queue(`SELECT layout_version, access_version FROM cluster`).QueryRow(func(row pgx.Row) error {
		return row.Scan(&change.Version, &change.AccessVersion)
	})
	topicsSQL := changedTopicsSQL
	if s.readOnly {
		topicsSQL = changedTopicsOfAnySchemaSQL
	}
	batch.Queue(topicsSQL, since).Query(func(rows pgx.Rows) (err error) {
		change.Topics, err = pgx.CollectRows(rows, scanTopic)
		return err
	})
	batch.Queue(`
SELECT id, coalesce(leader, '00000000-0000-0000-0000-000000000000'), leader_epoch
  FROM group_shards WHERE layout_version > $1`, since).Query(func(rows pgx.Rows) (err error) {
		change.Shards, err = pgx.CollectRows(rows, pgx.RowToStructByPos[model.Leadership])
		return err
	})
	if !s.readOnly {
		batch.Queue(`
SELECT id, node_id, addresses, peer_address, draining, lease_expires < now(), inline_demand, settings
  FROM sessions WHERE NOT fenced AND node_id IS NOT NULL ORDER BY node_id`).Query(func(rows pgx.Rows) (err error) {
			change.Brokers, err = pgx.CollectRows(rows, pgx.RowToStructByPos[model.Broker])
			return err
		})
		// A seat that a failover took back would have two leaders.
		batch.Queue(`SELECT FROM cluster WHERE layout_version <> $1 `+awaitStandbySQL, since)
	}
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return model.LayoutChange{}, fmt.Errorf("read the cluster's layout: %w", err)
	}
	return change, nil
}

func scanTopic(row pgx.CollectableRow) (*model.Topic, error) {
	var (
		t           model.Topic
		ids, starts []int64
		leaders     [][16]byte
		epochs      []int32
	)
	err := row.Scan(&t.ID, &t.Name, &t.Stored.Values, &t.Deleted, &ids, &leaders, &epochs, &starts,
		&t.Stored.DefaultRetentionMs, &t.ReplicationFactor)
	if err != nil {
		return nil, err
	}
	t.Overrides, t.Config = t.Stored.Overrides(), topicconfig.Resolve(t.Stored.Values)
	t.Partitions = make([]model.Partition, len(ids))
	for i, id := range ids {
		t.Partitions[i] = model.Partition{Leadership: model.Leadership{ID: id, Leader: leaders[i], Epoch: epochs[i]}, Index: int32(i), LogStart: starts[i]}
	}
	return &t, nil
}

// changeLayout runs change in a transaction that excludes every other change of
// the layout. change stamps the topics and shards that it touches with version.
func (s *connections) changeLayout(ctx context.Context, change func(tx pgx.Tx, version int64) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		var version int64
		err := tx.QueryRow(ctx, `
UPDATE cluster SET layout_version = layout_version + 1
RETURNING layout_version, pg_notify($1, '')`, hintChannel).Scan(&version, nil)
		if err != nil {
			return err
		}
		return change(tx, version)
	})
}

// hint wakes other brokers early. They poll too, so it may fail.
func (s *connections) hint(ctx context.Context) { s.notify(ctx, hintChannel) }

func (s *connections) notify(ctx context.Context, channel string) {
	_, _ = s.pool.Exec(ctx, `SELECT pg_notify($1, '')`, channel)
}

// ListenForChanges calls wake once it listens, and whenever the layout may have
// changed, until ctx ends or the connection breaks.
func (s LayoutStore) ListenForChanges(ctx context.Context, wake func()) error {
	return s.listen(ctx, hintChannel, wake)
}

func (s *connections) listen(ctx context.Context, channel string, wake func()) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := conn.Exec(ctx, "LISTEN "+channel); err != nil {
		return err
	}
	for {
		wake()
		if _, err := conn.WaitForNotification(ctx); err != nil {
			return err
		}
	}
}
