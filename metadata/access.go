package metadata

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// AccessStore keeps users, ACLs, quotas, and the security that the cluster requires of its brokers.
type AccessStore struct{ *connections }

// maxAccessRows bounds each of ACLs, credentials and quotas, because every broker holds them all in memory.
const maxAccessRows = 100_000

// ErrAccessFull means that a change would pass the limit on ACLs or credentials.
var ErrAccessFull = fmt.Errorf("a cluster holds at most %d ACLs, and as many credentials and quotas", maxAccessRows)

// Read returns every ACL, credential and quota, as of one moment that no failover can take back.
func (s AccessStore) Read(ctx context.Context) (state access.State, err error) {
	err = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if _, err = tx.Exec(ctx, lockClusterSQL); err == nil {
			state, err = readAccess(ctx, tx)
		}
		return err
	})
	return state, failedTo("read the users and ACLs", err)
}

func readAccess(ctx context.Context, tx pgx.Tx) (state access.State, err error) {
	var batch pgx.Batch
	queueRows(&batch, &state.ACLs, pgx.RowToStructByPos[access.ACL], `
SELECT resource, name, pattern, principal, host, operation, permission FROM acls ORDER BY 1, 2, 3, 4, 5, 6, 7`)
	queueRows(&batch, &state.Credentials, pgx.RowToStructByPos[access.Credential], `
SELECT user_name, mechanism, iterations, salt, stored_key, server_key, user_created FROM credentials ORDER BY 1, 2`)
	queueRows(&batch, &state.Quotas, pgx.RowToStructByPos[access.Quota], `
SELECT user_kind, user_name, client_kind, client_id, key, rate FROM quotas ORDER BY 1, 2, 3, 4, 5`)
	queueRow(&batch, []any{&state.Required}, `SELECT required FROM cluster`)
	err = tx.SendBatch(ctx, &batch).Close()
	for _, c := range state.Credentials {
		err = cmp.Or(err, c.CheckMechanism())
	}
	return state, err
}

// Change makes the change that decide returns for the current state. No other change comes in between.
func (s AccessStore) Change(ctx context.Context, decide func(*access.Policy) model.AccessChange) error {
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		state, err := readAccess(ctx, tx)
		if err != nil {
			return err
		}
		policy := access.NewPolicy(state)
		change := decide(policy)
		if change.IsEmpty() {
			return nil // This still commits, because the standby may lack an earlier attempt at the same change.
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
	return failedTo("change the users and ACLs", err)
}

const aclRowsSQL = `SELECT * FROM
unnest($1::smallint[], $2::text[], $3::smallint[], $4::text[], $5::text[], $6::smallint[], $7::smallint[])`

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
	batch.Queue(`
DELETE FROM acls WHERE (resource, name, pattern, principal, host, operation, permission) IN (`+aclRowsSQL+`)`,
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
	queueRow(&batch, []any{&rows}, `
UPDATE cluster SET access_version = layout_version
RETURNING greatest((SELECT count(*) FROM acls), (SELECT count(*) FROM credentials), (SELECT count(*) FROM quotas))`)
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	if rows > maxAccessRows {
		return ErrAccessFull
	}
	return nil
}

const quotaRowsSQL = `
unnest($1::smallint[], $2::text[], $3::smallint[], $4::text[], $5::text[], $6::bigint[]) q(uk, u, ck, c, key, rate)`

func quotaColumns(quotas []access.Quota) []any {
	return []any{
		column(quotas, func(q access.Quota) int16 { return int16(q.UserKind) }),
		column(quotas, func(q access.Quota) string { return q.User }),
		column(quotas, func(q access.Quota) int16 { return int16(q.ClientKind) }),
		column(quotas, func(q access.Quota) string { return q.ClientID }),
		column(quotas, func(q access.Quota) string { return q.Key }),
		column(quotas, func(q access.Quota) int64 { return q.Rate }),
	}
}

func queueWriteQuotas(batch *pgx.Batch, drop, put []access.Quota) {
	batch.Queue(`
DELETE FROM quotas
 WHERE (user_kind, user_name, client_kind, client_id, key) IN (SELECT uk, u, ck, c, key FROM `+quotaRowsSQL+`)`,
		quotaColumns(drop)...)
	batch.Queue(`
INSERT INTO quotas SELECT * FROM `+quotaRowsSQL+`
    ON CONFLICT (user_kind, user_name, client_kind, client_id, key) DO UPDATE SET rate = excluded.rate`,
		quotaColumns(put)...)
}

// Require refuses a broker that enforces less than the cluster requires. If it enforces more, the cluster requires that
// of every broker that starts later.
func (s AccessStore) Require(ctx context.Context, broker access.Requirements) error {
	var names, flags []string
	err := s.Change(ctx, func(policy *access.Policy) (change model.AccessChange) {
		required := policy.Requirements()
		if names, flags = required.Unmet(broker); len(names) > 0 {
			return change
		}
		// A requirement that was only inferred from the presence of ACLs is recorded too. Otherwise it would end when
		// the last ACL is deleted.
		recorded := cmp.Or(policy.Required, &access.Requirements{})
		if raised := required.RaisedTo(broker); !reflect.DeepEqual(raised, *recorded) {
			change.Put.Required = &raised
		}
		return change
	})
	if err == nil && len(names) > 0 {
		return fmt.Errorf("%w: start it with %s; or, to change that on purpose, first run "+
			"'varve cluster stop-requiring %s'",
			model.ErrLessSecure, strings.Join(flags, ", and "), strings.Join(names, " "))
	}
	return err
}

// StopRequiring drops the requirements of those names, and returns those that are left.
func (s AccessStore) StopRequiring(ctx context.Context, names ...string) (left access.Requirements, err error) {
	err = s.Change(ctx, func(policy *access.Policy) model.AccessChange {
		left = policy.Requirements().Without(names...)
		return model.AccessChange{Put: access.State{Required: &left}}
	})
	return left, err
}
