-- +goose Up

-- The layout_version of the last change of acls or credentials.
ALTER TABLE cluster ADD COLUMN access_version bigint NOT NULL DEFAULT 1;

-- The numbers are those of Kafka's protocol.
CREATE TABLE acls (
    resource   smallint NOT NULL,
    name       text     NOT NULL,
    pattern    smallint NOT NULL,
    principal  text     NOT NULL,
    host       text     NOT NULL,
    operation  smallint NOT NULL,
    permission smallint NOT NULL,
    PRIMARY KEY (resource, name, pattern, principal, host, operation, permission)
);

-- SCRAM verifiers. Neither a password nor its salted hash is kept.
CREATE TABLE credentials (
    user_name  text     NOT NULL,
    mechanism  smallint NOT NULL,
    iterations integer  NOT NULL,
    salt       bytea    NOT NULL,
    stored_key bytea    NOT NULL,
    server_key bytea    NOT NULL,
    PRIMARY KEY (user_name, mechanism)
);
