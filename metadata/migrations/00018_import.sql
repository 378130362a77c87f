-- +goose Up

-- import is null for a topic that was never imported. docs/format/database.md has
-- its fields. importing is true while its state is not "promoted": the background
-- jobs read it for every partition, and import can be large.
ALTER TABLE topics
    ADD import    jsonb,
    ADD importing boolean NOT NULL DEFAULT false;

-- import_version rises with each change of an import's state. No checkpoint is made
-- until the catalog in the bucket has the same, or a restore could take a topic's own
-- records for imported ones, or imported ones for its own.
ALTER TABLE cluster ADD import_version bigint NOT NULL DEFAULT 0;
ALTER TABLE catalog ADD import_version bigint NOT NULL DEFAULT 0;
