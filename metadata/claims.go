package metadata

import (
	"context"
	"fmt"
	"time"
)

// JobStore lets one broker at a time claim a background job.
type JobStore struct{ *connections }

// ClaimJob reports whether the session may run the job: no other unfenced
// session is running it, and the pause after its last run is over.
func (s JobStore) ClaimJob(ctx context.Context, job string) (bool, error) {
	tag, err := s.pool.Exec(ctx, `
INSERT INTO claims AS c (job, session) VALUES ($1, $2)
    ON CONFLICT (job) DO UPDATE SET session = $2
 WHERE c.not_before <= now() AND NOT EXISTS (SELECT FROM sessions WHERE id = c.session AND id <> $2 AND NOT fenced)`, job, s.id)
	if err != nil {
		return false, fmt.Errorf("claim the job %q: %w", job, err)
	}
	return tag.RowsAffected() == 1, nil
}

// FinishJob gives up a claim. Nobody gets it again until pause has passed.
func (s JobStore) FinishJob(ctx context.Context, job string, pause time.Duration) (err error) {
	if pause > 0 {
		_, err = s.pool.Exec(ctx, `UPDATE claims SET session = NULL, not_before = now() + $3 WHERE job = $1 AND session = $2`, job, s.id, pause)
	} else {
		_, err = s.pool.Exec(ctx, `DELETE FROM claims WHERE job = $1 AND session = $2`, job, s.id)
	}
	if err != nil {
		return fmt.Errorf("finish the job %q: %w", job, err)
	}
	return nil
}
