-- +goose Up

-- The journal buckets in which a session may have put objects. A broker adds
-- its row before it puts anything there, so that any other broker can find
-- those objects, whatever its own flags say. The row outlives the session, and
-- goes once a listing shows that the bucket holds none of its objects.
CREATE TABLE journal_buckets (
    session          uuid NOT NULL,
    -- From the marker in the bucket, so it is the same by whichever URL.
    id               uuid NOT NULL,
    -- The URL by which that session reached it. It holds no credentials.
    url              text NOT NULL,
    added_at         timestamptz NOT NULL DEFAULT now(),
    -- Set while the bucket may hold objects of the session that were deleted
    -- everywhere else: when a delete last failed.
    delete_failed_at timestamptz,
    PRIMARY KEY (session, id)
);

-- The bytes that each broker put in the main bucket, and what it asked of its
-- journal buckets, which the other columns leave out.
ALTER TABLE usage
    ADD COLUMN put_bytes         bigint NOT NULL DEFAULT 0,
    ADD COLUMN journal_puts      bigint NOT NULL DEFAULT 0,
    ADD COLUMN journal_gets      bigint NOT NULL DEFAULT 0,
    ADD COLUMN journal_lists     bigint NOT NULL DEFAULT 0,
    ADD COLUMN journal_put_bytes bigint NOT NULL DEFAULT 0,
    ADD COLUMN journal_get_bytes bigint NOT NULL DEFAULT 0;
