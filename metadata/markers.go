package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

const markerChannel = "varve_markers"

// Marked names one partition's part in one transaction.
type Marked struct {
	Partition  int64
	ProducerID int64
	Serial     int64
}

// OwedMarker is a marker that a partition's leader has yet to write.
type OwedMarker struct {
	Marked
	ProducerEpoch int16
	Commits       bool
}

// OwedMarkers returns up to limit markers that the session owes. A failover
// cannot take back the decisions behind them.
func (s *Session) OwedMarkers(ctx context.Context, limit int) ([]OwedMarker, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT tp.partition_id, tp.producer_id, tp.serial, tp.marker_epoch, tp.commits FROM `+livePartitionsSQL+`
 WHERE tp.commits IS NOT NULL AND p.leader = $1 LIMIT $2 `+awaitStandbySQL+` OF tp SKIP LOCKED`, s.id, limit)
	owed, err := pgx.CollectRows(rows, pgx.RowToStructByPos[OwedMarker])
	if err != nil {
		return nil, fmt.Errorf("look for owed transaction markers: %w", err)
	}
	return owed, nil
}

// HintMarkers tells the other brokers that they may owe markers.
func (s *Store) HintMarkers(ctx context.Context) { s.notify(ctx, markerChannel) }

// ListenForMarkers is ListenForHints for HintMarkers.
func (s *Store) ListenForMarkers(ctx context.Context, wake func()) error {
	return s.listen(ctx, markerChannel, wake)
}
