package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/varvelog/varve/metadata/model"
)

// Registration is what a broker says about itself when it opens a session.
type Registration struct {
	// Place identifies a broker across restarts: it is the same each time that one broker starts, and differs between
	// brokers.
	Place string
	// Addresses are the advertised HOST:PORT of each listener, in order.
	Addresses   []string
	PeerAddress string
	Lease       time.Duration
	// Settings are those of its flags that other brokers need to know.
	Settings *model.BrokerSettings
	// RequireDurable ends the session if fsync or full_page_writes is turned off.
	RequireDurable bool
	// NewestSerial, if set, returns the newest serial that the bucket is known to have. It is called after an outage of
	// Postgres, while new connections wait for it, so it must not use the Database. An error ends the session.
	NewestSerial func(context.Context) (model.BucketSerial, error)
}

// Session is one life of a broker in the cluster: a row with a lease, which the broker renews until it ends the session
// or another broker fences it. Partitions and group shards are led by sessions.
type Session struct {
	db    *connections
	lease time.Duration
	// Renewals, journal commits and fences each have a connection of their own, so that a busy pool delays none.
	leaseConn   *pgxpool.Pool
	journalConn *pgxpool.Pool
	fenceConn   *pgxpool.Pool
	// requireDurable is Registration.RequireDurable.
	requireDurable bool
	past           continuity
}

// OpenSession starts the database's one session. Other brokers see it only after Join.
func (s *Database) OpenSession(ctx context.Context, reg Registration) (*Session, error) {
	var serverRun string
	err := s.pool.QueryRow(ctx, `
WITH opened AS (
    INSERT INTO sessions (id, place, addresses, peer_address, lease_expires, settings, reads_producer_archives,
                          renewed_in)
    VALUES ($1, $2, coalesce($3::text[], '{}'), $4, clock_timestamp() + $5, $6, true, `+databaseSQL+`)
    RETURNING id
)
INSERT INTO journal_writers TABLE opened
RETURNING `+serverRunSQL,
		s.id, reg.Place, reg.Addresses, reg.PeerAddress, reg.Lease, reg.Settings).Scan(&serverRun)
	if err != nil {
		return nil, fmt.Errorf("open a session: %w", err)
	}
	if s.firstServerRun.Load() != serverRun {
		// The caller's checks of the database may have run on the server that has gone.
		return nil, errors.New("open a session: Postgres restarted or failed over meanwhile")
	}
	session := &Session{db: s.connections, lease: reg.Lease, requireDurable: reg.RequireDurable}
	session.past.newestSerial = reg.NewestSerial
	session.past.verified.Store(serverRun)
	session.past.renewedAtMs.Store(time.Now().UnixMilli())
	s.session.Store(session)
	if session.leaseConn, err = s.newPool(1, s.counters.Lease); err != nil {
		return nil, err
	}
	if session.journalConn, err = s.newPool(1, s.counters.Journal, rarelyPing, useIndexedPlans); err != nil {
		session.leaseConn.Close()
		return nil, err
	}
	if session.fenceConn, err = s.newPool(1, s.counters.Other); err != nil {
		session.leaseConn.Close()
		session.journalConn.Close()
		return nil, err
	}
	return session, nil
}

// ID returns the session's id.
func (s *Session) ID() model.SessionID { return s.db.id }

// Lease returns how long one renewal lasts.
func (s *Session) Lease() time.Duration { return s.lease }

// Disconnect closes the session's own connections and leaves its row alone.
func (s *Session) Disconnect() {
	s.leaseConn.Close()
	s.journalConn.Close()
	s.fenceConn.Close()
}

// Renew extends the lease, even a lapsed one, unless the session is fenced. It also publishes how many bytes a second
// the broker would like to commit inline.
//
// It also returns model.ErrFenced if the database has lost commits or is no longer durable, or if the password has
// changed. The broker then finds the cause when it tries to open a new session.
func (s *Session) Renew(ctx context.Context, inlineDemand int64) (model.Renewal, error) {
	if s.db.passwordRefused.Load() {
		return model.Renewal{}, errors.Join(model.ErrFenced, model.ErrLoginRefused)
	}
	var r model.Renewal
	var renewals int64
	var unsafeSettings []string
	confirmed := s.Progress()
	err := s.leaseConn.QueryRow(ctx, renewSQL, s.db.id, s.lease, inlineDemand, confirmed.Commits, confirmed.Renewals).
		Scan(&r.At, &r.Lapsed, &renewals, &unsafeSettings)
	if err != nil {
		// The cluster may be restored into another database during the outage, so the next connection compares this one
		// with the bucket again.
		s.past.verified.Store("")
		return model.Renewal{}, fmt.Errorf("renew the lease: %w", fencedIfGone(err))
	}
	if s.requireDurable && len(unsafeSettings) > 0 {
		return model.Renewal{}, errors.Join(model.ErrFenced, notDurableError(unsafeSettings))
	}
	s.past.renewals.Store(renewals)
	s.past.renewedAtMs.Store(time.Now().UnixMilli())
	return r, nil
}

const renewSQL = `
UPDATE sessions
   SET lease_expires = clock_timestamp() + $2, inline_demand = $3, renewals = renewals + 1,
       renewed_in = ` + databaseSQL + `
 WHERE id = $1 AND NOT fenced AND has_committed($1, $4) AND renewals >= $5
   AND (SELECT lost_commits FROM cluster) IS NULL
RETURNING now(), ARRAY(SELECT o.id FROM sessions o WHERE NOT o.fenced AND o.lease_expires < now() AND o.id <> $1),
          renewals, ` + unsafeSettingsSQL

// Fence ends another session for good, if its lease ends before the given time, and reports whether it did. A session
// that has renewed since the caller looked at its lease is thus spared.
func (s *Session) Fence(ctx context.Context, other model.SessionID, endsBefore time.Time) (bool, error) {
	// Its backends are ended first, because a frozen broker may hold the lock on its own row, or on others.
	_, err := s.fenceConn.Exec(ctx, `
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
 WHERE starts_with(application_name, $1) AND usename = current_user
   AND EXISTS (SELECT FROM sessions WHERE id = $2 AND NOT fenced AND lease_expires < $3)`,
		applicationName(other), other, endsBefore)
	if err != nil {
		return false, fmt.Errorf("end the backends of session %s: %w", other, err)
	}
	tag, err := s.fenceConn.Exec(ctx,
		`UPDATE sessions SET fenced = true WHERE id = $1 AND NOT fenced AND lease_expires < $2`, other, endsBefore)
	if err != nil {
		return false, fmt.Errorf("fence session %s: %w", other, err)
	}
	return tag.RowsAffected() == 1, nil
}

// LeaseOf reads the lease of a session, which is usually another one.
func (s *Session) LeaseOf(ctx context.Context, other model.SessionID) (model.Lease, error) {
	rows, _ := s.fenceConn.Query(ctx, `
SELECT s.fenced, length, s.lease_expires, now() - (s.lease_expires - length), s.peer_address,
       s.peer_address = me.peer_address, CASE WHEN s.place = me.place THEN NOT `+connectedSQL+` ELSE false END
  FROM sessions me, sessions s,
       coalesce((s.settings->>'lease_ns')::bigint / 1000 * interval '1 microsecond', '0') AS length
 WHERE me.id = $1 AND s.id = $2`, s.db.id, other)
	lease, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[model.Lease])
	return lease, failedTo("read another session's lease", err)
}

// Predecessors returns, for each older unfenced session with the same Registration.Place, when its lease expires. Such
// a session is usually that of the same broker, killed a moment ago.
func (s *Session) Predecessors(ctx context.Context) (map[model.SessionID]time.Time, error) {
	rows, _ := s.db.pool.Query(ctx, `
SELECT o.id, o.lease_expires FROM sessions me JOIN sessions o USING (place)
 WHERE me.id = $1 AND NOT o.fenced AND o.opened_at < me.opened_at`, s.db.id)
	found, err := collectMap[model.SessionID, time.Time](rows)
	return found, failedTo("look for earlier sessions", err)
}

// joinSQL prefers the node id that the same broker had last, which clients already know. Otherwise it takes the lowest
// free one.
const joinSQL = `
WITH taken AS (SELECT node_id FROM sessions WHERE NOT fenced AND node_id IS NOT NULL)
UPDATE sessions me SET node_id = coalesce(
       me.node_id,
       (SELECT node_id FROM (SELECT node_id FROM sessions WHERE place = me.place AND node_id IS NOT NULL
                              ORDER BY opened_at DESC LIMIT 1) last
         WHERE node_id NOT IN (TABLE taken)),
       (SELECT min(n) FROM generate_series(1, (SELECT count(*)::int + 1 FROM taken)) n WHERE n NOT IN (TABLE taken)))
 WHERE id = $1 AND NOT fenced
RETURNING node_id`

// Join gives the session a node id, which makes it a broker that may lead.
func (s *Session) Join(ctx context.Context) (int32, error) {
	for {
		var nodeID int32
		err := s.db.pool.QueryRow(ctx, joinSQL, s.db.id).Scan(&nodeID)
		switch {
		case err == nil:
			s.db.notify(ctx, layoutChannel)
			return nodeID, nil
		case errors.Is(err, pgx.ErrNoRows):
			return 0, model.ErrFenced
		case sqlState(err) != stateUniqueViolation:
			return 0, fmt.Errorf("join the cluster: %w", err)
		}
	}
}

// Drain tells the cluster that the broker is shutting down, so that its leaderships move away and it gets no new ones.
func (s *Session) Drain(ctx context.Context) error {
	return s.update(ctx, "mark the session as leaving", `UPDATE sessions SET draining = true WHERE id = $1`)
}

// End fences the session itself, so that others need not wait out its lease.
func (s *Session) End(ctx context.Context) error {
	return s.update(ctx, "end the session", `UPDATE sessions SET fenced = true WHERE id = $1`)
}

// update changes the session's row, and tells the other brokers.
func (s *Session) update(ctx context.Context, action, sql string) error {
	err := s.db.exec(ctx, action, sql, s.db.id)
	if err == nil {
		s.db.notify(ctx, layoutChannel)
	}
	return err
}

// Reconnect drops the connections. After a failover they may lead to the old primary, which still answers reads, but
// with stale data.
func (s *Session) Reconnect() {
	s.db.pool.Reset()
	s.db.transactionConn.Reset()
	s.journalConn.Reset()
	s.fenceConn.Reset()
}

// EndUnlessLast ends the session if another broker is running, and reports whether it did. Brokers take turns at this,
// so of any number that stop together exactly one is told that it is the last.
func (s *Session) EndUnlessLast(ctx context.Context) (ended bool, err error) {
	var batch pgx.Batch
	batch.Queue(`SELECT FROM cluster FOR NO KEY UPDATE`)
	queueRow(&batch, []any{&ended}, `
WITH ended AS (
    UPDATE sessions SET fenced = true
     WHERE id = $1 AND EXISTS (SELECT FROM sessions s
                                WHERE id <> $1 AND NOT fenced AND node_id IS NOT NULL AND lease_expires > now()
                                  AND `+connectedSQL+`)
    RETURNING id
)
SELECT EXISTS (TABLE ended)`, s.db.id)
	if err := s.db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return false, fmt.Errorf("look for other brokers: %w", err)
	}
	if ended {
		s.db.notify(ctx, layoutChannel)
	}
	return ended, nil
}

// connectedSQL says whether the broker of the session s has a connection to this database. A pooler may add the
// client's address to the name.
const connectedSQL = `
EXISTS (SELECT FROM pg_stat_activity
         WHERE datname = current_database() AND starts_with(application_name, 'varve ' || s.id))`

// requireUnfenced returns model.ErrFenced if the session is fenced, and otherwise keeps it from being fenced until tx
// ends. Call it last in tx, because its lock also holds up the session's lease renewals.
func (s *connections) requireUnfenced(ctx context.Context, tx pgx.Tx) error {
	tag, err := tx.Exec(ctx, `SELECT FROM sessions WHERE id = $1 AND NOT fenced FOR SHARE`, s.id)
	if err == nil && tag.RowsAffected() == 0 {
		return model.ErrFenced
	}
	return err
}

// longestGraceSQL is the longest of $1 and the --gc-grace of every running broker. Each broker counts on an
// unreferenced object staying that long for its own reads.
const longestGraceSQL = `greatest($1::interval,
    (SELECT max((settings->>'gc_grace_ns')::bigint) / 1000 * interval '1 microsecond' FROM sessions WHERE NOT fenced))`
