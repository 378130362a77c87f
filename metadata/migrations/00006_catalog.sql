-- +goose Up

-- One row: the state of the catalog in the bucket.
CREATE TABLE catalog (
    only_row       boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Of the latest attempt. A higher serial always has a later snapshot.
    serial         bigint      NOT NULL DEFAULT 0,
    -- The attempt that has not been recorded, and who is making it.
    pending_key    text COLLATE "C",
    writer         uuid,
    writer_until   timestamptz NOT NULL DEFAULT '-infinity',
    -- The last one recorded. The digests are null while an attempt may have outdone it.
    key            text COLLATE "C",
    digest         bytea,
    topics_digest  bytea,
    last_partition bigint      NOT NULL DEFAULT 0,
    taken_at       timestamptz NOT NULL DEFAULT '-infinity',
    -- When a broker last looked for changes.
    reviewed_at    timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 20);
INSERT INTO catalog DEFAULT VALUES;

-- A restore cut the partition at end_offset and went on at leader_epoch.
CREATE TABLE restore_points (
    partition_id bigint  NOT NULL REFERENCES partitions ON DELETE CASCADE,
    leader_epoch integer NOT NULL,
    end_offset   bigint  NOT NULL,
    PRIMARY KEY (partition_id, leader_epoch)
);
