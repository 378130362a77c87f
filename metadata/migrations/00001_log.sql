-- +goose Up

-- One row. Every change of topics or leaders first raises layout_version, which
-- orders those changes and tells brokers what to read again.
CREATE TABLE cluster (
    only_row       boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id             uuid    NOT NULL DEFAULT gen_random_uuid(),
    incarnation    bigint  NOT NULL DEFAULT 1,
    -- Set once the bucket holds this cluster's marker.
    bucket_bound   boolean NOT NULL DEFAULT false,
    -- A binary must embed at least this migration to use the schema.
    min_migration  bigint  NOT NULL DEFAULT 1,
    peer_secret    bytea   NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()),
    layout_version bigint  NOT NULL DEFAULT 1
) WITH (fillfactor = 20);
INSERT INTO cluster DEFAULT VALUES;

-- A row, not a sequence: its update is replicated before an id is handed out.
CREATE TABLE producer_ids (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    next_id  bigint  NOT NULL DEFAULT 0
) WITH (fillfactor = 20);
INSERT INTO producer_ids DEFAULT VALUES;

-- The lease and commit columns stay unindexed, so that their updates are HOT.
CREATE TABLE sessions (
    id            uuid PRIMARY KEY,
    -- Null until the broker has joined.
    node_id       integer,
    -- Host and listen addresses, by which a restarted broker finds its node id.
    place         text        NOT NULL,
    addresses     text[]      NOT NULL,
    peer_address  text        NOT NULL,
    opened_at     timestamptz NOT NULL DEFAULT now(),
    lease_expires timestamptz NOT NULL,
    draining      boolean     NOT NULL DEFAULT false,
    fenced        boolean     NOT NULL DEFAULT false,
    commit_number bigint      NOT NULL DEFAULT 0,
    inline_demand bigint      NOT NULL DEFAULT 0
) WITH (fillfactor = 20);
CREATE UNIQUE INDEX sessions_node_id ON sessions (node_id) WHERE NOT fenced;

CREATE TABLE topics (
    id             uuid PRIMARY KEY,
    name           text        NOT NULL,
    overrides      jsonb       NOT NULL,
    layout_version bigint      NOT NULL,
    created_at     timestamptz NOT NULL DEFAULT now(),
    deleted_at     timestamptz
);
CREATE UNIQUE INDEX topics_live_name ON topics (name) WHERE deleted_at IS NULL;
CREATE INDEX topics_deleted_name ON topics (name) WHERE deleted_at IS NOT NULL;
CREATE INDEX topics_layout_version ON topics (layout_version);

CREATE TABLE partitions (
    id              bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    topic_id        uuid    NOT NULL REFERENCES topics ON DELETE CASCADE,
    index           integer NOT NULL,
    leader          uuid,
    leader_epoch    integer NOT NULL DEFAULT 0,
    log_start       bigint  NOT NULL DEFAULT 0,
    -- The last checkpoint: offsets below tiered_end are in segments.
    tiered_end      bigint  NOT NULL DEFAULT 0,
    stable_end      bigint  NOT NULL DEFAULT 0,
    max_timestamp   bigint  NOT NULL DEFAULT -1,
    producer_state  bytea,
    -- Producers below this id may have written here without leaving state.
    forgotten_below bigint  NOT NULL DEFAULT 0,
    -- The most offsets that one aborted transaction spans; bounds a search.
    longest_abort   bigint  NOT NULL DEFAULT 0,
    -- No journal row below this id holds offsets at or above tiered_end.
    replay_from     bigint  NOT NULL DEFAULT 0,
    -- The log end at the last release. A replay that ends lower has a gap.
    released_end    bigint  NOT NULL DEFAULT 0,
    UNIQUE (topic_id, index)
) WITH (fillfactor = 50);

CREATE TABLE group_shards (
    id             bigint PRIMARY KEY,
    leader         uuid,
    leader_epoch   integer NOT NULL DEFAULT 0,
    layout_version bigint  NOT NULL DEFAULT 1
) WITH (fillfactor = 50);
INSERT INTO group_shards (id) SELECT generate_series(0, 63);

-- One row a flush. The arrays run in parallel, and the ranges' bytes follow one
-- another in data or in the object.
CREATE TABLE journal (
    id            bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME journal_ids),
    session       uuid      NOT NULL,
    format        smallint  NOT NULL,
    partition_ids bigint[]  NOT NULL,
    base_offsets  bigint[]  NOT NULL,
    end_offsets   bigint[]  NOT NULL,
    sizes         integer[] NOT NULL,
    data          bytea,
    object_key    text,
    CHECK ((data IS NULL) <> (object_key IS NULL))
) WITH (
    toast_tuple_target = 8160,
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
    toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 1000,
    -- Truncation takes an exclusive lock, which would stall commits.
    vacuum_truncate = false, toast.vacuum_truncate = false
);
ALTER TABLE journal
    ALTER data SET STORAGE EXTERNAL,
    ALTER partition_ids SET STORAGE EXTERNAL,
    ALTER base_offsets SET STORAGE EXTERNAL,
    ALTER end_offsets SET STORAGE EXTERNAL,
    ALTER sizes SET STORAGE EXTERNAL;

-- A data object in the bucket, and the index object that goes with it.
CREATE TABLE objects (
    key        text COLLATE "C" PRIMARY KEY,
    index_key  text COLLATE "C" NOT NULL,
    size       bigint      NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- A partition's segments cover adjoining half-open offset ranges.
CREATE TABLE segments (
    partition_id   bigint  NOT NULL REFERENCES partitions,
    base_offset    bigint  NOT NULL,
    end_offset     bigint  NOT NULL,
    generation     integer NOT NULL DEFAULT 0,
    max_timestamp  bigint  NOT NULL,
    -- At least max_timestamp here and in every earlier segment, and never
    -- falling, so that a search by time is one index probe.
    timestamp_ceiling bigint NOT NULL,
    object_key     text COLLATE "C" NOT NULL REFERENCES objects,
    position       bigint  NOT NULL,
    size           bigint  NOT NULL,
    index_position bigint  NOT NULL,
    index_size     bigint  NOT NULL,
    written_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (partition_id, end_offset)
);
CREATE INDEX segments_by_time ON segments (partition_id, timestamp_ceiling, end_offset);
CREATE INDEX segments_by_object ON segments (object_key);

CREATE TABLE aborts (
    partition_id  bigint NOT NULL REFERENCES partitions ON DELETE CASCADE,
    marker_offset bigint NOT NULL,
    first_offset  bigint NOT NULL,
    producer_id   bigint NOT NULL,
    PRIMARY KEY (partition_id, marker_offset)
);

-- Keys that nothing can reference again, waiting out the grace period.
CREATE TABLE garbage (
    key           text COLLATE "C" PRIMARY KEY,
    queued_at     timestamptz NOT NULL DEFAULT now(),
    claimed_until timestamptz NOT NULL DEFAULT '-infinity'
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX garbage_by_age ON garbage (queued_at);
