-- +goose Up

-- What each broker moved, and asked of the bucket, in recent periods of time.
-- Each (node_id, seconds) is a ring that its broker overwrites, so nothing needs
-- deleting. It is unlogged because only the console reads it: a write waits for
-- no disk and no standby, and a crash or a failover empties it.
CREATE UNLOGGED TABLE usage (
    node_id          integer NOT NULL,
    -- The length of the period.
    seconds          integer NOT NULL,
    position         integer NOT NULL,
    starts           timestamptz NOT NULL,
    -- When this place in the ring was first used. The least is when counting began.
    first_used       timestamptz NOT NULL,
    produced_bytes   bigint NOT NULL,
    produced_records bigint NOT NULL,
    fetched_bytes    bigint NOT NULL,
    puts             bigint NOT NULL,
    gets             bigint NOT NULL,
    lists            bigint NOT NULL,
    deletes          bigint NOT NULL,
    PRIMARY KEY (node_id, seconds, position)
) WITH (fillfactor = 50);
