package metadata

import (
	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/access"
)

func queueReadQuotas(batch *pgx.Batch, into *[]access.Quota) {
	batch.Queue(`
SELECT user_kind, user_name, client_kind, client_id, key, rate
  FROM quotas ORDER BY 1, 2, 3, 4, 5`).Query(func(rows pgx.Rows) (err error) {
		*into, err = pgx.AppendRows(*into, rows, pgx.RowToStructByPos[access.Quota])
		return err
	})
}

const quotaRowsSQL = `unnest($1::smallint[], $2::text[], $3::smallint[], $4::text[], $5::text[], $6::bigint[]) q(uk, u, ck, c, key, rate)`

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
 WHERE (user_kind, user_name, client_kind, client_id, key) IN (SELECT uk, u, ck, c, key FROM `+quotaRowsSQL+`)`, quotaColumns(drop)...)
	batch.Queue(`
INSERT INTO quotas SELECT * FROM `+quotaRowsSQL+`
    ON CONFLICT (user_kind, user_name, client_kind, client_id, key) DO UPDATE SET rate = excluded.rate`, quotaColumns(put)...)
}
