-- +goose Up

-- One row a transactional id. Every change replaces version and is made only if
-- version is still what was read, so any broker can coordinate.
CREATE TABLE transactions (
    id             bytea PRIMARY KEY,
    version        bigint   NOT NULL,
    producer_id    bigint   NOT NULL,
    producer_epoch smallint NOT NULL,
    -- Who may repeat the request that last raised the epoch, or -1.
    previous_id    bigint   NOT NULL,
    previous_epoch smallint NOT NULL,
    timeout_ms     integer  NOT NULL,
    -- "Complete" is never stored: it is decided, with no partitions left.
    phase          text     NOT NULL CHECK (phase IN ('empty', 'ongoing', 'committed', 'aborted')),
    -- Counts the id's transactions.
    serial         bigint   NOT NULL,
    has_offsets    boolean  NOT NULL,
    started_at     timestamptz,
    updated_at     timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX transactions_ongoing ON transactions (started_at) WHERE phase = 'ongoing';

-- A partition of a transaction. Once commits is set, its leader owes the marker,
-- and deletes the row in the marker's journal commit.
CREATE TABLE transaction_partitions (
    partition_id   bigint NOT NULL,
    producer_id    bigint NOT NULL,
    serial         bigint NOT NULL,
    -- Null for a transaction that a restore aborts.
    transaction_id bytea,
    commits        boolean,
    marker_epoch   smallint,
    PRIMARY KEY (partition_id, producer_id)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX transaction_partitions_by_transaction ON transaction_partitions (transaction_id);

-- Consumer offsets that wait for their transaction's decision.
CREATE TABLE transaction_offsets (
    transaction_id   bytea   NOT NULL,
    group_id         bytea   NOT NULL,
    topic_id         uuid    NOT NULL,
    partition        integer NOT NULL,
    committed_offset bigint  NOT NULL,
    leader_epoch     integer NOT NULL,
    metadata         bytea   NOT NULL,
    PRIMARY KEY (transaction_id, group_id, topic_id, partition)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX transaction_offsets_by_group ON transaction_offsets (group_id);
