package metadata

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// This file is how a running broker notices that Postgres has lost what it confirmed: it came back empty, from a
// snapshot, or as a standby that was behind. Each of those ends the session as a fence does. The broker then finds out,
// with the IdentityStore, which it was before it opens another session.

const (
	// verifyTimeout bounds the checks that all new connections wait for.
	verifyTimeout = 10 * time.Second
	// sessionRowLifetime is far less than the days for which a session's row is kept after its last renewal. A row that
	// is missing sooner than this has been lost.
	sessionRowLifetime = time.Hour
)

// serverRunSQL differs after any restart or replacement of the server or the database.
const serverRunSQL = `
concat(extract(epoch FROM pg_postmaster_start_time()), ' ',
       (SELECT oid FROM pg_database WHERE datname = current_database()))`

// continuity is what Postgres has confirmed to a session, and must therefore still have.
type continuity struct {
	commits, renewals, journalID, renewedAtMs atomic.Int64
	// newestSerial is Registration.NewestSerial.
	newestSerial func(context.Context) (model.BucketSerial, error)

	// verified is the result of serverRunSQL for the server that was last found to have all of that.
	verified  atomic.Value
	verifying sync.Mutex
}

// Progress returns what Postgres has confirmed so far.
func (s *Session) Progress() model.Progress {
	return model.Progress{
		Session: s.db.id, Commits: s.past.commits.Load(), Renewals: s.past.renewals.Load(),
		RenewedAt: time.UnixMilli(s.past.renewedAtMs.Load()),
	}
}

// verifyServer returns model.ErrFenced if a new connection leads to a server that lacks some of the session's commits
// or renewals, or the bucket's newest serial. It runs before any other statement on the connection. A database can go
// back in time only when its server starts or is replaced, so the checks are made once for each run of a server.
func (s *Session) verifyServer(ctx context.Context, conn *pgx.Conn, serverRun string) error {
	s.past.verifying.Lock()
	defer s.past.verifying.Unlock()
	if s.past.verified.Load() == serverRun {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	progress := s.Progress()
	err := conn.QueryRow(ctx, `SELECT FROM sessions WHERE id = $1 AND has_committed($1, $2) AND renewals >= $3`,
		s.db.id, progress.Commits, progress.Renewals).Scan()
	if err == nil && s.past.newestSerial != nil {
		var serial model.BucketSerial
		if serial, err = s.past.newestSerial(ctx); err != nil {
			return errors.Join(model.ErrFenced, err)
		}
		if serial.Number > 0 {
			err = conn.QueryRow(ctx, serialAgeSQL, serial.Number, serial.Session).Scan(nil)
		}
	}
	if err != nil {
		return fencedIfGone(err)
	}
	if err := repairSequences(ctx, conn, s.past.journalID.Load()); err != nil {
		return err
	}
	s.past.verified.Store(serverRun)
	return nil
}

// fencedIfGone turns a missing row, table or column into model.ErrFenced. It is for statements that find their row for
// as long as the session lasts.
func fencedIfGone(err error) error {
	state := sqlState(err)
	if errors.Is(err, pgx.ErrNoRows) || state == stateUndefinedTable || state == stateUndefinedColumn {
		return model.ErrFenced
	}
	return err
}

// RequireProgress returns model.ErrLostCommits if the database lacks some of what it confirmed to an earlier session.
// It records the loss, so that no broker, this one included, gives the lost offsets out again.
func (s IdentityStore) RequireProgress(ctx context.Context, p model.Progress) error {
	// The loss must be recorded in the server that showed it.
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return fmt.Errorf("look up the last session: %w", err)
	}
	defer conn.Release()
	var commits, renewals int64
	err = conn.QueryRow(ctx, `
SELECT greatest(commit_number, (SELECT max(commit_number) FROM journal WHERE session = $1)), renewals
  FROM sessions WHERE id = $1`, p.Session).Scan(&commits, &renewals)
	var lost string
	switch missing := errors.Is(err, pgx.ErrNoRows); {
	case missing && time.Since(p.RenewedAt) > sessionRowLifetime:
		return nil
	case missing:
		lost = fmt.Sprintf("session %s is gone, with its %d journal commits", p.Session, p.Commits)
	case err != nil:
		return fmt.Errorf("look up the last session: %w", err)
	case commits < p.Commits || renewals < p.Renewals:
		lost = fmt.Sprintf("it has %d of the %d journal commits of session %s, and %d of its %d lease renewals",
			min(commits, p.Commits), p.Commits, p.Session, min(renewals, p.Renewals), p.Renewals)
	default:
		return nil
	}
	if _, err := conn.Exec(ctx, `UPDATE cluster SET lost_commits = coalesce(lost_commits, $1)`, lost); err != nil {
		return fmt.Errorf("record that commits are lost (%s): %w", lost, err)
	}
	return lostCommitsError(lost)
}

// RequireNoLostCommits returns ErrLostCommits if a broker has recorded a loss.
func (s IdentityStore) RequireNoLostCommits(ctx context.Context) error {
	var lost *string
	// `varve check` also reads databases whose schema lacks the column.
	if err := s.pool.QueryRow(ctx, `SELECT to_jsonb(c) ->> 'lost_commits' FROM cluster c`).Scan(&lost); err != nil {
		return fmt.Errorf("look for lost commits: %w", err)
	}
	if lost != nil {
		return lostCommitsError(*lost)
	}
	return nil
}

func lostCommitsError(lost string) error {
	return fmt.Errorf("%w (%s), as after a failover to a standby that was behind: point --postgres at a server that "+
		"has them or, if none has, stop all brokers and accept the loss with `varve adopt`", model.ErrLostCommits, lost)
}
