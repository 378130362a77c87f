package integration

import (
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata"
)

func TestEachRequirementCanBeChangedOneBrokerAtATime(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, everyProtection(t))
	running := cluster.Start()
	store, err := metadata.Open(t.Context(), cluster.PostgresURL)
	must.Succeed(t, err)
	defer store.Close()

	// Each change comes on top of those before it.
	var changes []brokertest.Option
	for _, w := range weakenings {
		changes = append(changes, w.option)
		refusesToStart(t, cluster, "start it with", w.requirement, changes...)
		_, err := store.Access.StopRequiring(t.Context(), w.requirement)
		must.Succeed(t, err)
		if w.requirement == "logins" {
			// This change needs no certificates, but a later one does.
			cluster.Start(changes...).Stop()
			changes = changes[:len(changes)-1]
			continue
		}
		next := cluster.Start(changes...)
		running.Stop()
		running = next
	}
}
