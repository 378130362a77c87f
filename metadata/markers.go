package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

const markerChannel = "varve_markers"

// OwedMarkers returns up to limit markers that the session owes. A failover
// cannot take back the decisions behind them.
func (s TransactionStore) OwedMarkers(ctx context.Context, limit int) ([]model.OwedMarker, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT tp.partition_id, tp.producer_id, tp.serial, tp.marker_epoch, tp.commits FROM `+livePartitionsSQL+`
 WHERE tp.commits IS NOT NULL AND p.leader = $1 LIMIT $2 `+awaitStandbySQL+` OF tp SKIP LOCKED`, s.id, limit)
	owed, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.OwedMarker])
	if err != nil {
		return nil, fmt.Errorf("look for owed transaction markers: %w", err)
	}
	return owed, nil
}

// NotifyMarkers tells the other brokers that they may owe markers.
func (s TransactionStore) NotifyMarkers(ctx context.Context) { s.notify(ctx, markerChannel) }

// ListenForMarkers is ListenForHints for HintMarkers.
func (s TransactionStore) ListenForMarkers(ctx context.Context, wake func()) error {
	return s.listen(ctx, markerChannel, wake)
}
