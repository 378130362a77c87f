-- +goose Up

-- A session may commit to the journal for as long as it has a row here. A commit
-- locks this row instead of the session's own, which every lease renewal updates:
-- while an old snapshot is held, a commit would have to walk all those versions.
CREATE TABLE journal_writers (
    session uuid PRIMARY KEY REFERENCES sessions ON DELETE CASCADE
);

-- The fence is a trigger, so that it also holds when a broker of the first release
-- sets it. The delete waits for a commit that is in flight. Others may trim the rows
-- of a fenced session, so the number of its last commit is saved first.
-- +goose StatementBegin
CREATE FUNCTION fence_journal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM journal_writers WHERE session = new.id;
    SELECT greatest(new.commit_number, max(j.commit_number)) INTO new.commit_number
      FROM journal j WHERE j.session = new.id AND j.commit_number > new.commit_number;
    RETURN new;
END $$;
-- +goose StatementEnd
CREATE TRIGGER fence_journal BEFORE UPDATE OF fenced ON sessions
    FOR EACH ROW WHEN (new.fenced AND NOT old.fenced) EXECUTE FUNCTION fence_journal();

-- Rows of format 2 have these columns, and leave object_key null. A broker of the
-- first release deletes the object in object_key together with its row.
ALTER TABLE journal
    DROP CONSTRAINT journal_check,
    ADD commit_number bigint,
    ADD summaries     bytea[],
    ADD objects       text[] COLLATE "C",
    ADD UNIQUE (session, commit_number);
ALTER TABLE journal ALTER summaries SET STORAGE EXTERNAL;
CREATE INDEX journal_with_objects ON journal (id) WHERE objects IS NOT NULL;

-- Reports whether a session has made a commit. A row is trimmed only after
-- sessions.commit_number has reached its number. Sequential scans are ruled out
-- because a plan that was made for an empty journal is kept while the journal grows.
-- +goose StatementBegin
CREATE FUNCTION has_committed(uuid, bigint) RETURNS boolean LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM journal WHERE session = $1 AND commit_number = $2)
        OR EXISTS (SELECT FROM sessions WHERE id = $1 AND commit_number >= $2);
END $$;
-- +goose StatementEnd

-- An object that journal rows may point at. The row exists before any does.
CREATE TABLE journal_objects (
    key        text COLLATE "C" PRIMARY KEY,
    session    uuid        NOT NULL,
    -- Counts the session's objects. The attempts at one upload share a number.
    number     bigint      NOT NULL,
    size       bigint      NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- Set once the session knows that no more pointers to the object will be committed.
    finished   boolean     NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
