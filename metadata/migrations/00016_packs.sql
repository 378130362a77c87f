-- +goose Up

-- Every column here may start again from its default, as it does after a
-- restore, and for the rows that an older broker writes.

ALTER TABLE objects
    -- When merging next looks at the object, or null if it never will.
    ADD merge_at     timestamptz DEFAULT 'epoch',
    -- Since when it is known to hold bytes that are no longer in the log.
    ADD unused_since timestamptz,
    -- For a rewritten object, the newest written_at of its segments.
    ADD written_at   timestamptz;
CREATE INDEX objects_to_merge ON objects (merge_at, created_at, key) WHERE merge_at IS NOT NULL;
CREATE INDEX objects_to_repack ON objects (unused_since) WHERE unused_since IS NOT NULL;

-- The timestamp of the first batch that is not a marker, which saves retention
-- from reading it. It is null or -1 if unknown.
ALTER TABLE segments ADD first_timestamp bigint;
