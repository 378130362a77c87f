-- +goose Up

-- A kind is 0 where the entity has no such part, 1 for the default and 2 for a
-- name. A change raises cluster.access_version.
CREATE TABLE quotas (
    user_kind   smallint NOT NULL,
    user_name   text     NOT NULL,
    client_kind smallint NOT NULL,
    client_id   text     NOT NULL,
    key         text     NOT NULL,
    rate        bigint   NOT NULL CHECK (rate > 0),
    PRIMARY KEY (user_kind, user_name, client_kind, client_id, key)
);
