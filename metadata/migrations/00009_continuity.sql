-- +goose Up

-- A serial is recorded here before the bucket gets it, so the cluster's own
-- database always knows the bucket's newest one, and an older copy does not.
-- The session tells apart two copies that have counted to the same number.
CREATE TABLE bucket_serials (
    serial      bigint PRIMARY KEY,
    session     uuid        NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now()
);

-- What a broker found to be lost. No broker serves while it is set.
ALTER TABLE cluster ADD lost_commits text;

ALTER TABLE sessions
    -- A broker that finds fewer renewals than it has made knows that commits are lost.
    ADD renewals   bigint NOT NULL DEFAULT 0,
    -- Names the database in which the lease was last renewed. In a copy made by a
    -- dump or by logical replication, it names the original.
    ADD renewed_in text;
