-- +goose Up

-- The leader epoch of a partition's records from start_offset up to the next
-- row's, or -1 where only the records can tell. Below the first row it is 0.
-- A leader adds its row before it appends anything. Brokers that predate this
-- table add none, so their records count under an earlier epoch, never a later.
CREATE TABLE leader_epochs (
    partition_id bigint  NOT NULL REFERENCES partitions ON DELETE CASCADE,
    start_offset bigint  NOT NULL,
    leader_epoch integer NOT NULL,
    PRIMARY KEY (partition_id, start_offset)
) WITH (fillfactor = 70);
INSERT INTO leader_epochs SELECT id, 0, -1 FROM partitions WHERE leader_epoch > 0;

-- The catalogs from which a restore may have to take group offsets. The arrays
-- run in parallel, and say how far checkpoints must get before a catalog's
-- offsets are safe to restore. The catalogs before it then become garbage.
CREATE TABLE kept_catalogs (
    key           text COLLATE "C" PRIMARY KEY,
    partition_ids bigint[]  NOT NULL DEFAULT '{}',
    end_offsets   bigint[]  NOT NULL DEFAULT '{}',
    -- Set where a committed transaction still lacked its marker.
    committing    boolean[] NOT NULL DEFAULT '{}'
);
