-- +goose Up

-- Every column here may start again from its default, as it does after a
-- restore: the jobs then repeat some work, and keep tombstones for longer.

ALTER TABLE partitions
    -- Below clean_end, no key has two records.
    ADD clean_end  bigint NOT NULL DEFAULT 0,
    -- No segment holds a record below trimmed_to.
    ADD trimmed_to bigint NOT NULL DEFAULT 0,
    -- Counts swaps, so that a survey can tell that segments have changed.
    ADD rewrites   bigint NOT NULL DEFAULT 0;

-- The written_at of the oldest checkpoint in a rewritten segment.
ALTER TABLE segments ADD first_written_at timestamptz;
-- The segments that merging may still grow: those below half of its target.
CREATE INDEX segments_small ON segments (partition_id, end_offset) WHERE size < 134217728;

-- Jobs leave an object that they found damaged alone until then.
ALTER TABLE objects ADD postponed_until timestamptz NOT NULL DEFAULT '-infinity';

-- Passes of key compaction whose tombstones and markers must stay for now. Each
-- covers the offsets up to the next one's, or to the partition's clean_end.
CREATE TABLE cleanings (
    partition_id bigint      NOT NULL REFERENCES partitions ON DELETE CASCADE,
    from_offset  bigint      NOT NULL,
    cleaned_at   timestamptz NOT NULL,
    markers      boolean     NOT NULL,
    PRIMARY KEY (partition_id, from_offset)
);

-- A partition needs no rewrite while its state is the one seen, until due_at.
CREATE TABLE surveys (
    partition_id bigint PRIMARY KEY REFERENCES partitions ON DELETE CASCADE,
    seen         text NOT NULL,
    due_at       timestamptz,
    -- Since when the first segment is known to hold deleted records.
    untrimmed_since timestamptz
) WITH (fillfactor = 50);

-- An index sorts before its data, and so is deleted no later.
DROP INDEX garbage_by_age;
CREATE INDEX garbage_by_age ON garbage (queued_at, key);

-- A claim lasts until its session gives it up or is fenced. It only saves
-- brokers from doing the same work: no job's safety rests on it.
CREATE TABLE claims (
    job        text PRIMARY KEY,
    session    uuid,
    not_before timestamptz NOT NULL DEFAULT '-infinity'
) WITH (fillfactor = 20);
