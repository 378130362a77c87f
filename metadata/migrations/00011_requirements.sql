-- +goose Up

-- What every broker must enforce, as the catalog's field "required". It is null
-- until a broker has asked for something. A change raises access_version.
ALTER TABLE cluster ADD COLUMN required jsonb;

-- The flags of a broker that other brokers go by. Null for a broker of the first release.
ALTER TABLE sessions ADD COLUMN settings jsonb;

-- The layout_version at which the user was created, which tells it from an
-- earlier user of the same name. A new password keeps it.
ALTER TABLE credentials ADD COLUMN user_created bigint NOT NULL DEFAULT 0;

-- The console's logins. A cookie is good only while its row is here.
CREATE TABLE console_logins (
    id         uuid PRIMARY KEY,
    principal  text        NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    expires_at timestamptz NOT NULL
);
CREATE INDEX console_logins_by_principal ON console_logins (principal, created_at);
CREATE INDEX console_logins_by_expiry ON console_logins (expires_at);
