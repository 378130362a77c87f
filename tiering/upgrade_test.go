package tiering_test

import (
	"testing"

	"github.com/google/uuid"

	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/model"
)

// openFirstReleaseSession adds a broker's row as the first release writes it.
func (f *fixture) openFirstReleaseSession() model.SessionID {
	id := uuid.New()
	f.Exec(`INSERT INTO sessions (id, node_id, place, addresses, peer_address, lease_expires)
	        VALUES ($1, 99, 'old', '{}', '', now() + interval '1 hour')`, id)
	return id
}

func TestAPartitionOfAnOlderBrokerIsCheckpointedForIt(t *testing.T) {
	onBothRoutes(t, func(f *fixture, route option) {
		dead, survivor, old := f.lead(1, route), f.start(), f.openFirstReleaseSession()
		dead.store(0, sequenced(0, "a"))
		dead.crash()
		// The first release deletes the object in this column together with its row.
		if named := f.Int(`SELECT count(object_key) FROM journal`); named != 0 {
			f.fatalf("%d rows name an object where an older broker looks", named)
		}
		p := survivor.view().Partitions[0]
		f.must(survivor.db.Leaders.MovePartitions(f.ctx(), []model.Move{{ID: p.ID, Epoch: p.Epoch, To: old}}))
		brokertest.Eventually(f.t, "the journal is checkpointed",
			func() bool { return f.Int(`SELECT tiered_end FROM partitions`) == 1 })

		f.Exec(`UPDATE sessions SET fenced = true WHERE id = $1`, old)
		survivor.claim().expectRetry(0, sequenced(0, "a"), 0)
		survivor.expect(0, "a")
	})
}

func TestTheSchemaRefusesTheFirstReleaseOnceItsLastBrokerHasGone(t *testing.T) {
	f := newFixture(t)
	old, n := f.openFirstReleaseSession(), f.lead(1)
	for _, step := range []struct {
		silence string
		fenced  bool
		want    int64
	}{{"11 minutes", false, 1}, {"9 minutes", true, 1}, {"11 minutes", true, 14}} {
		f.Exec(`UPDATE sessions SET fenced = $3, lease_expires = now() - $2::text::interval WHERE id = $1`,
			old, step.silence, step.fenced)
		f.must(n.log.Checkpoint(f.ctx()))
		if got := f.Int(`SELECT min_migration FROM cluster`); got != step.want {
			t.Errorf("min_migration is %d after the step %+v", got, step)
		}
	}
}
