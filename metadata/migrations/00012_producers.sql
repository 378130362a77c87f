-- +goose Up

-- Of two writes of one group offset, the one that was sent later stays, even if
-- the earlier one waits in a transaction that commits last. The columns
-- (shard_epoch, write_number, staging_number) give that order. A plain commit
-- raises the first two, and an offset that a transaction stages raises the third.
ALTER TABLE transaction_offsets
    ADD shard_epoch    integer NOT NULL DEFAULT 0,
    ADD write_number   bigint  NOT NULL DEFAULT 0,
    ADD staging_number bigint  NOT NULL DEFAULT 0;
ALTER TABLE group_offsets ADD staging_number bigint NOT NULL DEFAULT 0;

DROP INDEX transaction_offsets_by_group;
CREATE INDEX transaction_offsets_by_group ON transaction_offsets (group_id, topic_id, partition);

-- A staged offset comes right after the latest write of its partition, whether
-- that is committed or staged. A trigger places it, so that the order also holds
-- for what a broker from before this migration stages.
-- +goose StatementBegin
CREATE FUNCTION order_staged_offset() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT shard_epoch, write_number, staging_number + 1
      INTO new.shard_epoch, new.write_number, new.staging_number
      FROM (SELECT shard_epoch, write_number, staging_number FROM group_offsets
             WHERE group_id = new.group_id AND topic_id = new.topic_id AND partition = new.partition
            UNION ALL
            SELECT shard_epoch, write_number, staging_number FROM transaction_offsets
             WHERE group_id = new.group_id AND topic_id = new.topic_id AND partition = new.partition
            UNION ALL
            VALUES (0, 0, 0)) writes
     ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT 1;
    RETURN new;
END $$;
-- +goose StatementEnd
CREATE TRIGGER order_staged_offset BEFORE INSERT OR UPDATE ON transaction_offsets
    FOR EACH ROW EXECUTE FUNCTION order_staged_offset();
-- This runs the trigger for the offsets that are staged now.
UPDATE transaction_offsets SET staging_number = 0;

-- A partition with many producers keeps most of them here, so that a checkpoint
-- writes only those that have changed. Rows are read in the order of their keys,
-- and then partitions.producer_state. A producer's last entry is its state.
CREATE TABLE producer_archives (
    partition_id bigint  NOT NULL REFERENCES partitions ON DELETE CASCADE,
    -- The checkpoint that wrote the row, and the row's number within it.
    tiered_end   bigint  NOT NULL,
    part         integer NOT NULL,
    data         bytea   NOT NULL,
    PRIMARY KEY (partition_id, tiered_end, part)
);
-- The entries are compact already.
ALTER TABLE producer_archives ALTER data SET STORAGE EXTERNAL;

-- The archive counts only while this equals tiered_end. It falls behind when a
-- broker that reads no archives checkpoints the partition.
ALTER TABLE partitions ADD archive_as_of bigint NOT NULL DEFAULT 0;

-- Nothing is archived while the cluster has a broker that could not read it.
ALTER TABLE sessions ADD reads_producer_archives boolean NOT NULL DEFAULT false;
