-- +goose Up

-- What clients name is bytea: text cannot hold NUL or invalid UTF-8.
--
-- In both tables (shard_epoch, write_number) orders a coordinator's writes, so
-- that a statement that was given up on cannot land over a later one.

-- A group that has had members. One that has only committed offsets has no row.
CREATE TABLE groups (
    id            bytea PRIMARY KEY,
    shard         bigint  NOT NULL,
    kind          text    NOT NULL,
    protocol_type bytea   NOT NULL,
    state         text    NOT NULL,
    snapshot      bytea   NOT NULL,
    -- Null while the group has members.
    empty_since   timestamptz,
    shard_epoch   integer NOT NULL,
    write_number  bigint  NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX groups_by_shard ON groups (shard);

-- What a commit changes stays unindexed, so that its update is HOT.
CREATE TABLE group_offsets (
    group_id         bytea       NOT NULL,
    topic_id         uuid        NOT NULL REFERENCES topics ON DELETE CASCADE,
    partition        integer     NOT NULL,
    committed_offset bigint      NOT NULL,
    leader_epoch     integer     NOT NULL,
    metadata         bytea       NOT NULL,
    committed_at     timestamptz NOT NULL DEFAULT now(),
    -- Set if the client asked for a retention of its own.
    expires_at       timestamptz,
    shard_epoch      integer     NOT NULL DEFAULT 0,
    write_number     bigint      NOT NULL DEFAULT 0,
    PRIMARY KEY (group_id, topic_id, partition)
) WITH (fillfactor = 50);
CREATE INDEX group_offsets_by_topic ON group_offsets (topic_id);
