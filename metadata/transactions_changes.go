package metadata

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// saveTransactionsSQL changes any number of transactions. The later parts read saved, so they act only for the changes
// that matched their rows. A change has the slice of the arrays of partitions and offsets that its bounds give.
//
// The statement is planned once, perhaps while the tables are nearly empty, and a join could then scan a whole index.
// So it finds rows by subqueries, and where it must join, it also names the ids in $1.
const saveTransactionsSQL = `WITH ` + savedSQL + `, ` + extendedSQL + `, ` + decidedSQL + `
SELECT n, serial, 0, ` + nobodySQL + `::uuid FROM saved
 UNION ALL
SELECT n, serial, partition_id, leader
  FROM (SELECT n, serial, unnest(partitions) AS partition_id FROM saved WHERE announces UNION ALL TABLE owed) named,
       LATERAL (` + liveLeaderSQL + `) live`

// liveLeaderSQL selects the leader of partition_id, and no row if its topic is deleted. The OFFSET keeps the planner
// from making a join of it.
const liveLeaderSQL = `
SELECT coalesce(leader, ` + nobodySQL + `) AS leader FROM partitions
 WHERE id = partition_id AND ` + topicLivesSQL + ` OFFSET 0`

const topicLivesSQL = `(SELECT deleted_at IS NULL FROM topics WHERE id = topic_id)`

// savedSQL is the compare-and-swap on each transaction's row. Every change to the transaction's other tables replaces
// the version too, so if the row is at the version that the statement's snapshot shows, that snapshot of them is
// current. Only adding to an open transaction does not depend on them, so the leaders of its partitions can all do that
// at once. Versions are random, because a counter would repeat the values that a failover has taken back.
//
// A version below 0 is model.Unread, and a serial below 0 is model.AnySerial.
const savedSQL = `saved AS (
    UPDATE transactions t
       SET version = 2 + (random() * 1e18)::bigint, updated_at = now(), phase = c.phase,
           producer_id = c.producer_id, producer_epoch = c.producer_epoch,
           previous_id = c.previous_id, previous_epoch = c.previous_epoch,
           timeout_ms = CASE WHEN c.version < 0 THEN t.timeout_ms ELSE c.timeout_ms END,
           serial = CASE WHEN c.version < 0 THEN t.serial + (t.phase <> 'ongoing')::int ELSE c.serial END,
           has_offsets = c.has_offsets OR c.version < 0 AND t.phase = 'ongoing' AND t.has_offsets,
           started_at = CASE WHEN c.phase = 'empty' THEN NULL
                             WHEN c.phase = 'ongoing' AND t.phase <> 'ongoing' THEN now() ELSE t.started_at END
      FROM unnest($1::bytea[], $2::bigint[], $3::bigint[], $4::smallint[], $5::bigint[], $6::smallint[], $7::bigint[],
                  $8::smallint[], $9::int[], $10::text[], $11::bigint[], $12::boolean[], $13::boolean[],
                  $14::smallint[], $15::bytea[], $16::int[], $17::int[], $18::int[], $19::int[], $20::int[],
                  $21::boolean[])
           AS c(id, version, expected_id, expected_epoch, producer_id, producer_epoch, previous_id,
                previous_epoch, timeout_ms, phase, serial, has_offsets, decides,
                marker_epoch, group_id, first_partition, last_partition, first_offset, last_offset, n, announces)
     WHERE t.id = c.id AND t.id = ANY($1) AND CASE
           WHEN c.version >= 0 THEN t.version = c.version
           WHEN (t.producer_id, t.producer_epoch) <> (c.expected_id, c.expected_epoch) THEN false
           WHEN c.serial >= 0 AND t.serial <> c.serial THEN false
           WHEN t.phase = 'ongoing' AND c.phase = 'ongoing' THEN true
           WHEN t.version <> (SELECT version FROM transactions WHERE id = c.id) THEN false
           WHEN t.phase = 'ongoing' THEN true
           ELSE c.phase = 'ongoing' AND NOT EXISTS (
                SELECT FROM transaction_partitions
                 WHERE transaction_id = c.id AND EXISTS (` + liveLeaderSQL + `) OFFSET 0)
           END
    RETURNING n, t.id, t.producer_id, t.serial, t.phase, decides, marker_epoch, group_id, first_offset, last_offset,
              announces, ($22::bigint[])[first_partition:last_partition] AS partitions
)`

// extendedSQL adds partitions and staged offsets to open transactions.
const extendedSQL = `partitions_added AS (
    INSERT INTO transaction_partitions (partition_id, producer_id, serial, transaction_id)
    SELECT unnest(partitions), producer_id, serial, id FROM saved
    ON CONFLICT DO NOTHING
), offsets_added AS (
    INSERT INTO transaction_offsets
           (transaction_id, group_id, topic_id, partition, committed_offset, leader_epoch, metadata)
    SELECT DISTINCT ON (id, o.topic_id, o.partition)
           id, group_id, o.topic_id, o.partition, o.committed, o.epoch, o.metadata
      FROM saved, unnest(($23::uuid[])[first_offset:last_offset], ($24::int[])[first_offset:last_offset],
                         ($25::bigint[])[first_offset:last_offset], ($26::int[])[first_offset:last_offset],
                         ($27::bytea[])[first_offset:last_offset])
           WITH ORDINALITY AS o(topic_id, partition, committed, epoch, metadata, n)
     WHERE first_offset <= last_offset
     ORDER BY id, o.topic_id, o.partition, o.n DESC
    ON CONFLICT (transaction_id, group_id, topic_id, partition) DO UPDATE
    SET committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch, metadata = excluded.metadata
)`

// decidedSQL commits or aborts transactions. The decision, the markers that leaders then owe, and the consumer offsets
// all commit together. As in Kafka, a staged offset does not replace one that was written after it.
const decidedSQL = `owed AS (
    UPDATE transaction_partitions tp SET commits = (s.phase = 'committed'), marker_epoch = s.marker_epoch
      FROM saved s WHERE s.decides AND tp.transaction_id = s.id AND tp.transaction_id = ANY($1) AND tp.commits IS NULL
    RETURNING s.n, tp.serial, tp.partition_id
), pending AS (
    DELETE FROM transaction_offsets o USING saved s
     WHERE s.decides AND o.transaction_id = s.id AND o.transaction_id = ANY($1) RETURNING o.*, s.phase
), committed AS (
    INSERT INTO group_offsets AS old
           (group_id, topic_id, partition, committed_offset, leader_epoch, metadata,
            shard_epoch, write_number, staging_number)
    SELECT DISTINCT ON (group_id, topic_id, partition)
           group_id, topic_id, partition, committed_offset, leader_epoch, metadata,
           shard_epoch, write_number, staging_number
      FROM pending WHERE phase = 'committed' AND ` + topicLivesSQL + `
     ORDER BY group_id, topic_id, partition, shard_epoch DESC, write_number DESC, staging_number DESC
    ON CONFLICT (group_id, topic_id, partition) DO UPDATE
    SET committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch,
        metadata = excluded.metadata, committed_at = now(), expires_at = NULL,
        shard_epoch = excluded.shard_epoch, write_number = excluded.write_number,
        staging_number = excluded.staging_number
    WHERE (old.shard_epoch, old.write_number, old.staging_number)
       <= (excluded.shard_epoch, excluded.write_number, excluded.staging_number)
)`

// Save makes changes to existing rows, in one statement on a connection that nothing else uses. It returns an outcome
// for each, in order, which is nil if the row is not as the change expects. Of several changes to one id, at most one
// is made.
func (s TransactionStore) Save(
	ctx context.Context, changes ...model.TransactionChange,
) ([]*model.SavedTransaction, error) {
	outcomes := make([]*model.SavedTransaction, len(changes))
	var (
		n                 int
		serial, partition int64
		leader            model.SessionID
	)
	rows, _ := s.transactionConn.Query(ctx, saveTransactionsSQL, saveArguments(changes)...)
	_, err := pgx.ForEachRow(rows, []any{&n, &serial, &partition, &leader}, func() error {
		if outcomes[n] == nil {
			outcomes[n] = &model.SavedTransaction{Serial: serial, Partitions: map[model.SessionID][]int64{}}
		}
		if partition != 0 {
			outcomes[n].Partitions[leader] = append(outcomes[n].Partitions[leader], partition)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("save %d changes of transactions: %w", len(changes), err)
	}
	return outcomes, nil
}

// changeRow is a change with its position among Save's arguments, and the bounds of its slices as Postgres counts them.
type changeRow struct {
	*model.TransactionChange
	n, firstPartition, lastPartition, firstOffset, lastOffset int
}

func saveArguments(changes []model.TransactionChange) []any {
	rows := make([]changeRow, len(changes))
	var partitions []int64
	var offsets []model.GroupOffset
	for n, c := range changes {
		row := changeRow{
			TransactionChange: &changes[n], n: n, firstPartition: len(partitions) + 1, firstOffset: len(offsets) + 1,
		}
		partitions, offsets = append(partitions, c.AddPartitions...), append(offsets, c.AddOffsets...)
		row.lastPartition, row.lastOffset = len(partitions), len(offsets)
		rows[n] = row
	}
	// Rows are locked in this order, so that the statements of two brokers cannot deadlock.
	slices.SortStableFunc(rows, func(a, b changeRow) int { return strings.Compare(a.ID, b.ID) })
	return []any{
		column(rows, func(c changeRow) []byte { return []byte(c.ID) }),
		column(rows, func(c changeRow) int64 { return c.Version }),
		column(rows, func(c changeRow) int64 { return c.Expected.ID }),
		column(rows, func(c changeRow) int16 { return c.Expected.Epoch }),
		column(rows, func(c changeRow) int64 { return c.Producer.ID }),
		column(rows, func(c changeRow) int16 { return c.Producer.Epoch }),
		column(rows, func(c changeRow) int64 { return c.Previous.ID }),
		column(rows, func(c changeRow) int16 { return c.Previous.Epoch }),
		column(rows, func(c changeRow) int32 { return c.TimeoutMs }),
		column(rows, func(c changeRow) string { return string(c.Phase) }),
		column(rows, func(c changeRow) int64 { return c.Serial }),
		column(rows, func(c changeRow) bool { return c.HasOffsets }),
		column(rows, func(c changeRow) bool { return c.Decides }),
		column(rows, func(c changeRow) int16 { return c.MarkerEpoch }),
		column(rows, func(c changeRow) []byte { return []byte(c.Group) }),
		column(rows, func(c changeRow) int { return c.firstPartition }),
		column(rows, func(c changeRow) int { return c.lastPartition }),
		column(rows, func(c changeRow) int { return c.firstOffset }),
		column(rows, func(c changeRow) int { return c.lastOffset }),
		column(rows, func(c changeRow) int { return c.n }),
		column(rows, func(c changeRow) bool { return c.Announces }),
		partitions,
		column(offsets, func(o model.GroupOffset) [16]byte { return o.Topic }),
		column(offsets, func(o model.GroupOffset) int32 { return o.Partition }),
		column(offsets, func(o model.GroupOffset) int64 { return o.Offset }),
		column(offsets, func(o model.GroupOffset) int32 { return o.LeaderEpoch }),
		column(offsets, func(o model.GroupOffset) []byte { return []byte(o.Metadata) }),
	}
}
