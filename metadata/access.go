package metadata

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// AccessStore keeps users, ACLs, quotas, console logins and the security that the cluster requires.
type AccessStore struct{ *connections }

// maxAccessRows bounds the ACLs, and the credentials: every broker holds them all.
const maxAccessRows = 100_000

// ErrAccessFull means that a change would pass the limit on ACLs or credentials.
var ErrAccessFull = fmt.Errorf("a cluster holds at most %d ACLs, and as many credentials and quotas", maxAccessRows)

// Read returns every ACL and credential, as of one moment that no failover
// can take back.
func (s AccessStore) Read(ctx context.Context) (state access.State, err error) {
	err = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if _, err = tx.Exec(ctx, lockClusterSQL); err == nil {
			state, err = readAccess(ctx, tx)
		}
		return err
	})
	if err != nil {
		return access.State{}, fmt.Errorf("read the users and ACLs: %w", err)
	}
	return state, nil
}

func readAccess(ctx context.Context, tx pgx.Tx) (state access.State, err error) {
	var batch pgx.Batch
	batch.Queue(`
SELECT resource, name, pattern, principal, host, operation, permission
  FROM acls ORDER BY 1, 2, 3, 4, 5, 6, 7`).Query(func(rows pgx.Rows) (err error) {
		state.ACLs, err = pgx.AppendRows(state.ACLs, rows, pgx.RowToStructByPos[access.ACL])
		return err
	})
	batch.Queue(`
SELECT user_name, mechanism, iterations, salt, stored_key, server_key, user_created
  FROM credentials ORDER BY 1, 2`).Query(func(rows pgx.Rows) (err error) {
		state.Credentials, err = pgx.AppendRows(state.Credentials, rows, pgx.RowToStructByPos[access.Credential])
		for _, c := range state.Credentials {
			err = cmp.Or(err, c.CheckMechanism())
		}
		return err
	})
	queueReadQuotas(&batch, &state.Quotas)
	batch.Queue(`SELECT required FROM cluster`).QueryRow(func(row pgx.Row) error { return row.Scan(&state.Required) })
	err = tx.SendBatch(ctx, &batch).Close()
	return state, err
}

func readCatalogAccess(ctx context.Context, tx pgx.Tx, c *model.CatalogContents) (err error) {
	c.State, err = readAccess(ctx, tx)
	return err
}

func restoreAccess(ctx context.Context, tx pgx.Tx, c model.CatalogContents) error {
	return writeAccess(ctx, tx, model.AccessChange{Put: c.State})
}

// Change makes the change that decide returns for the current state. No
// other change comes in between.
func (s AccessStore) Change(ctx context.Context, decide func(*access.Policy) model.AccessChange) error {
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		state, err := readAccess(ctx, tx)
		if err != nil {
			return err
		}
		policy := access.NewPolicy(state)
		change := decide(policy)
		if change.IsEmpty() {
			return nil // It still commits: the standby may lack an earlier attempt.
		}
		for i, c := range change.Put.Credentials {
			created, exists := policy.UserCreated(c.User)
			if !exists {
				created = version
			}
			change.Put.Credentials[i].UserCreated = created
		}
		return writeAccess(ctx, tx, change)
	})
	if err != nil {
		return fmt.Errorf("change the users and ACLs: %w", err)
	}
	return nil
}

const aclRowsSQL = `SELECT * FROM unnest($1::smallint[], $2::text[], $3::smallint[], $4::text[], $5::text[], $6::smallint[], $7::smallint[])`

func aclColumns(acls []access.ACL) []any {
	return []any{
		column(acls, func(a access.ACL) int16 { return int16(a.Resource) }),
		column(acls, func(a access.ACL) string { return a.Name }),
		column(acls, func(a access.ACL) int16 { return int16(a.Pattern) }),
		column(acls, func(a access.ACL) string { return a.Principal }),
		column(acls, func(a access.ACL) string { return a.Host }),
		column(acls, func(a access.ACL) int16 { return int16(a.Operation) }),
		column(acls, func(a access.ACL) int16 { return int16(a.Permission) }),
	}
}

func writeAccess(ctx context.Context, tx pgx.Tx, change model.AccessChange) error {
	var batch pgx.Batch
	batch.Queue(`DELETE FROM acls WHERE (resource, name, pattern, principal, host, operation, permission) IN (`+aclRowsSQL+`)`,
		aclColumns(change.Drop.ACLs)...)
	batch.Queue(`INSERT INTO acls `+aclRowsSQL+` ON CONFLICT DO NOTHING`, aclColumns(change.Put.ACLs)...)
	for _, c := range change.Drop.Credentials {
		batch.Queue(`DELETE FROM credentials WHERE user_name = $1 AND mechanism = $2`, c.User, int16(c.Mechanism))
	}
	for _, c := range change.Put.Credentials {
		batch.Queue(`
INSERT INTO credentials VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT (user_name, mechanism) DO UPDATE SET iterations = $3, salt = $4, stored_key = $5, server_key = $6`,
			c.User, int16(c.Mechanism), c.Iterations, c.Salt, c.StoredKey, c.ServerKey, c.UserCreated)
	}
	batch.Queue(`DELETE FROM console_logins WHERE principal = ANY($1)`, column(change.DeletedUsers, access.PrincipalOf))
	if change.Put.Required != nil {
		batch.Queue(`UPDATE cluster SET required = $1`, change.Put.Required)
	}
	queueWriteQuotas(&batch, change.Drop.Quotas, change.Put.Quotas)
	var rows int64
	batch.Queue(`
UPDATE cluster SET access_version = layout_version
RETURNING greatest((SELECT count(*) FROM acls), (SELECT count(*) FROM credentials), (SELECT count(*) FROM quotas))`).QueryRow(func(row pgx.Row) error {
		return row.Scan(&rows)
	})
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	if rows > maxAccessRows {
		return ErrAccessFull
	}
	return nil
}
