package metadata

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// LayoutStore reads the layout: the brokers, the topics, and the leaders of partitions and group shards. Each change of
// topics, leaders or access raises the layout's version, so a broker reads only what has changed.
type LayoutStore struct{ *connections }

const layoutChannel = "varve_layout"

// A read-only Database is not migrated, so its schema may lack the last three columns of the query.
const (
	changedTopicsSQL = selectTopicsSQL + `t.default_retention_ms,
       coalesce(t.replication_factor, 1), t.import` + fromChangedTopicsSQL

	changedTopicsOfAnySchemaSQL = selectTopicsSQL + `(to_jsonb(t) ->> 'default_retention_ms')::bigint,
       coalesce((to_jsonb(t) ->> 'replication_factor')::int, 1), to_jsonb(t) -> 'import'` + fromChangedTopicsSQL
)

const selectTopicsSQL = `
SELECT t.id, t.name, t.overrides, t.deleted_at IS NOT NULL, p.ids, p.leaders, p.epochs, p.starts, `

const fromChangedTopicsSQL = `
  FROM topics t,
       LATERAL (SELECT array_agg(id ORDER BY index) ids,
                       array_agg(coalesce(leader, ` + nobodySQL + `) ORDER BY index) leaders,
                       array_agg(leader_epoch ORDER BY index) epochs,
                       array_agg(log_start ORDER BY index) starts
                  FROM partitions WHERE topic_id = t.id) p
 WHERE t.layout_version > $1
 ORDER BY t.layout_version`

// Read returns what changed after version since, in one round trip. The version is read first and the brokers last, so
// a change may be returned twice but is never missed, and a leader that is not among the brokers is fenced. A read-only
// Database returns no brokers.
func (s LayoutStore) Read(ctx context.Context, since int64) (change model.LayoutChange, err error) {
	topicsSQL := changedTopicsSQL
	if s.readOnly {
		topicsSQL = changedTopicsOfAnySchemaSQL
	}
	var batch pgx.Batch
	queueRow(&batch, []any{&change.Version, &change.AccessVersion},
		`SELECT layout_version, access_version FROM cluster`)
	queueRows(&batch, &change.Topics, scanTopic, topicsSQL, since)
	queueRows(&batch, &change.Shards, pgx.RowToStructByPos[model.Leadership], `
SELECT id, coalesce(leader, `+nobodySQL+`), leader_epoch FROM group_shards WHERE layout_version > $1`, since)
	if !s.readOnly {
		queueRows(&batch, &change.Brokers, pgx.RowToStructByPos[model.Broker], `
SELECT id, node_id, addresses, peer_address, draining, lease_expires < now(), inline_demand, settings,
       coalesce(settings ->> 'zone', '')
  FROM sessions WHERE NOT fenced AND node_id IS NOT NULL ORDER BY node_id`)
		// If a failover took back a move that a broker had acted on, the partition or shard would have two leaders.
		batch.Queue(`SELECT FROM cluster WHERE layout_version <> $1 `+awaitStandbySQL, since)
	}
	err = s.pool.SendBatch(ctx, &batch).Close()
	return change, failedTo("read the cluster's layout", err)
}

func scanTopic(row pgx.CollectableRow) (*model.Topic, error) {
	var (
		t           model.Topic
		ids, starts []int64
		leaders     [][16]byte
		epochs      []int32
	)
	err := row.Scan(&t.ID, &t.Name, &t.Stored.Values, &t.Deleted, &ids, &leaders, &epochs, &starts,
		&t.Stored.DefaultRetentionMs, &t.ReplicationFactor, &t.Import)
	if err != nil {
		return nil, err
	}
	t.Overrides, t.Config = t.Stored.Overrides(), topicconfig.Resolve(t.Stored.Values)
	t.Partitions = make([]model.Partition, len(ids))
	for i, id := range ids {
		leadership := model.Leadership{ID: id, Leader: leaders[i], Epoch: epochs[i]}
		t.Partitions[i] = model.Partition{Leadership: leadership, Index: int32(i), LogStart: starts[i]}
	}
	return &t, nil
}

// changeLayout runs change in a transaction that excludes every other change of the layout. change must set
// layout_version to version in the topics and group shards that it touches, or brokers will not see the change.
func (s *connections) changeLayout(ctx context.Context, change func(tx pgx.Tx, version int64) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		var version int64
		err := tx.QueryRow(ctx, `
UPDATE cluster SET layout_version = layout_version + 1
RETURNING layout_version, pg_notify($1, '')`, layoutChannel).Scan(&version, nil)
		if err != nil {
			return err
		}
		return change(tx, version)
	})
}

// notify wakes the brokers that listen on channel. They poll too, so it does not matter if it fails.
func (s *connections) notify(ctx context.Context, channel string) {
	_, _ = s.pool.Exec(ctx, `SELECT pg_notify($1, '')`, channel)
}

// ListenForChanges calls changed whenever the layout may have changed, until ctx ends. It can miss a change, so it only
// shortens the wait of a caller that also polls.
func (s LayoutStore) ListenForChanges(ctx context.Context, changed func()) {
	s.listen(ctx, layoutChannel, changed)
}

// listen calls notified for each notification on channel, and each time that it begins to listen, until ctx ends.
func (s *connections) listen(ctx context.Context, channel string, notified func()) {
	for ctx.Err() == nil {
		// The caller's poll reports any trouble with Postgres.
		_ = s.listenOnce(ctx, channel, notified)
		wake.Sleep(ctx, time.Second)
	}
}

// listenOnce listens on a connection that belongs to no pool, until that breaks.
func (s *connections) listenOnce(ctx context.Context, channel string, notified func()) error {
	config := s.config.ConnConfig.Copy()
	if err := s.config.BeforeConnect(ctx, config); err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, "LISTEN "+channel)
	for err == nil {
		notified()
		_, err = conn.WaitForNotification(ctx)
	}
	return err
}
