-- +goose Up

-- The bytes that crossed zones, in both directions: on the streams that the broker
-- opened to others, and on the connections of clients that name another zone.
ALTER TABLE usage
    ADD COLUMN cross_zone_broker_bytes bigint NOT NULL DEFAULT 0,
    ADD COLUMN cross_zone_client_bytes bigint NOT NULL DEFAULT 0;

-- The clients with the most of those bytes, at one broker in one hour. The arrays
-- have an element for each client. The broker overwrites its row as the hour goes
-- on, and deletes the rows that are over a day old. It is unlogged, as usage is.
CREATE UNLOGGED TABLE cross_zone_clients (
    -- A random id, which is new for each session.
    counter         uuid NOT NULL,
    starts          timestamptz NOT NULL,
    -- Client ids and principals may hold any bytes.
    client_ids      bytea[] NOT NULL,
    principals      bytea[] NOT NULL,
    hosts           text[] NOT NULL,
    zones           text[] NOT NULL,
    between_brokers bigint[] NOT NULL,
    to_brokers      bigint[] NOT NULL,
    PRIMARY KEY (starts, counter)
) WITH (fillfactor = 50);
