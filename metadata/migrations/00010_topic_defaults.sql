-- +goose Up

-- topics.overrides holds the retention.ms that is in force, whether the topic
-- asked for it or took the cluster's default, so that every broker applies the
-- same one. A row without retention.ms comes from the first release, and keeps
-- its records for 7 days.
ALTER TABLE topics
    -- If this equals retention.ms, that value is a default and not the topic's own choice.
    ADD default_retention_ms bigint,
    -- It is reported, and changes nothing else. Null reads as 1, as in the first release.
    ADD replication_factor   smallint CHECK (replication_factor > 0);

-- A broker of the first release removes retention.ms when a request leaves it
-- out, which would cut the topic to 7 days. The topic then keeps the default
-- that it had, or else keeps its records for ever.
-- +goose StatementBegin
CREATE FUNCTION keep_retention() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.overrides ->> 'retention.ms' IS DISTINCT FROM OLD.default_retention_ms::text THEN
        NEW.default_retention_ms := -1;
    END IF;
    NEW.overrides := NEW.overrides || jsonb_build_object('retention.ms', NEW.default_retention_ms::text);
    RETURN NEW;
END
$$;
-- +goose StatementEnd
CREATE TRIGGER keep_retention BEFORE UPDATE OF overrides ON topics FOR EACH ROW
    WHEN (OLD.overrides ? 'retention.ms' AND NOT NEW.overrides ? 'retention.ms')
    EXECUTE FUNCTION keep_retention();

-- The timestamp of the first record of a log that starts at log_start, which
-- spares retention a read of the bucket at each sweep. A row may be lost, as it
-- is in a restore: the record is then read again.
CREATE TABLE first_records (
    partition_id bigint PRIMARY KEY REFERENCES partitions ON DELETE CASCADE,
    log_start    bigint NOT NULL,
    timestamp    bigint NOT NULL
) WITH (fillfactor = 50);
