package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// JobStore lets one broker at a time claim a background job.
type JobStore struct{ *connections }

// RunClaimed calls work unless another unfenced session is running the job, or the pause after its last run is not
// over. If work succeeds, no session runs the job again for pause. A claim ends when its session is fenced, so what
// work commits must be fenced too, or be harmless if another broker does it as well.
func (s JobStore) RunClaimed(ctx context.Context, job string, pause time.Duration, work func() error) error {
	tag, err := s.pool.Exec(ctx, `
INSERT INTO claims AS c (job, session) VALUES ($1, $2)
    ON CONFLICT (job) DO UPDATE SET session = $2
 WHERE c.not_before <= now() AND NOT EXISTS (SELECT FROM sessions WHERE id = c.session AND id <> $2 AND NOT fenced)`,
		job, s.id)
	if err != nil || tag.RowsAffected() == 0 {
		return failedTo(fmt.Sprintf("claim the job %q", job), err)
	}
	finish := fmt.Sprintf("finish the job %q", job)
	if err := work(); err != nil || pause <= 0 {
		return errors.Join(err, s.exec(ctx, finish, `DELETE FROM claims WHERE job = $1 AND session = $2`, job, s.id))
	}
	return s.exec(ctx, finish, `
UPDATE claims SET session = NULL, not_before = now() + $3 WHERE job = $1 AND session = $2`, job, s.id, pause)
}
