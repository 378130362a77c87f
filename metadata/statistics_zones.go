package metadata

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/metadata/model"
)

// SetCrossZoneClients replaces what one session has counted in the hour that includes the instant at. It also deletes
// some of the rows that are older than the hourly usage.
func (s StatisticsStore) SetCrossZoneClients(
	ctx context.Context, counter uuid.UUID, at time.Time, clients []metrics.ZoneClientBytes,
) error {
	n := len(clients)
	ids, principals, hosts, zones := make([][]byte, n), make([][]byte, n), make([]string, n), make([]string, n)
	betweenBrokers, toBrokers := make([]int64, n), make([]int64, n)
	for i, c := range clients {
		ids[i], principals[i], hosts[i], zones[i] = []byte(c.ClientID), []byte(c.Principal), c.Host, c.Zone
		betweenBrokers[i], toBrokers[i] = c.BetweenBrokers, c.ToBrokers
	}
	ring := model.HourlyUsage
	starts := at.Truncate(ring.Period)
	_, err := s.pool.Exec(ctx, `
WITH expired AS (
    DELETE FROM cross_zone_clients WHERE (starts, counter) IN (
        SELECT starts, counter FROM cross_zone_clients WHERE starts <= $9 LIMIT 100 FOR UPDATE SKIP LOCKED)
)
INSERT INTO cross_zone_clients VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
ON CONFLICT (starts, counter) DO UPDATE SET
       client_ids = $3, principals = $4, hosts = $5, zones = $6, between_brokers = $7, to_brokers = $8`,
		counter, starts, ids, principals, hosts, zones, betweenBrokers, toBrokers,
		starts.Add(-time.Duration(ring.Periods)*ring.Period))
	return failedTo("record the clients that cross zones", err)
}

// ReadCrossZoneClients returns the clients with the most bytes across zones, at most that many, in the hours that start
// at or after from.
func (s StatisticsStore) ReadCrossZoneClients(
	ctx context.Context, from time.Time, most int,
) (clients []metrics.ZoneClientBytes, err error) {
	scan := func(row pgx.CollectableRow) (c metrics.ZoneClientBytes, err error) {
		var id, principal []byte
		err = row.Scan(&id, &principal, &c.Host, &c.Zone, &c.BetweenBrokers, &c.ToBrokers)
		c.ClientID, c.Principal = string(id), string(principal)
		return c, err
	}
	var batch pgx.Batch
	queueRows(&batch, &clients, scan, `
SELECT c.id, c.principal, c.host, c.zone, sum(c.between_brokers)::bigint, sum(c.to_brokers)::bigint
  FROM (SELECT * FROM cross_zone_clients WHERE starts >= $1 ORDER BY starts DESC LIMIT 5000) h,
       unnest(h.client_ids, h.principals, h.hosts, h.zones, h.between_brokers, h.to_brokers)
           AS c (id, principal, host, zone, between_brokers, to_brokers)
 GROUP BY 1, 2, 3, 4 ORDER BY sum(c.between_brokers + c.to_brokers) DESC, 1, 2, 3, 4 LIMIT $2`, from, most)
	err = s.pool.SendBatch(ctx, &batch).Close()
	return clients, failedTo("read the clients that cross zones", err)
}
