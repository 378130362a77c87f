package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/model"
)

// stopRequiringSays runs the command, and returns what it tells the operator.
func stopRequiringSays(t *testing.T, args ...string) (string, error) {
	parsing.Lock()
	defer parsing.Unlock()
	var said strings.Builder
	err := Run(t.Context(), append([]string{"cluster", "stop-requiring"}, args...), nil, io.Discard, &said)
	return said.String(), err
}

func TestStopRequiringLowersOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	secured := brokertest.Secured("SASL_PLAINTEXT", nil)
	withoutACLs := func(c *broker.Config) { secured(c); c.Security.ACLs = false }
	cluster := brokertest.NewCluster(t)
	cluster.Start(secured).Stop()
	for _, mistake := range [][]string{{}, {"acl"}, {"postgres://varve:hunter2@db/varve"}} {
		_, err := stopRequiringSays(t, append(mistake, "--postgres", cluster.PostgresURL)...)
		if err == nil || !strings.Contains(err.Error(), "acls, logins") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the operands %q gave %v", mistake, err)
		}
	}

	said, err := stopRequiringSays(t, "ACLs", "--postgres", cluster.PostgresURL)
	must.Succeed(t, err)
	same(t, "the answer", said, "The cluster no longer requires acls.\nIt still requires logins.\n")
	if _, err := cluster.TryStart(); !errors.Is(err, model.ErrLessSecure) {
		t.Errorf("a broker with no login gave %v", err)
	}
	cluster.Start(withoutACLs).Stop()
	cluster.Start(secured).Stop()
	if _, err := cluster.TryStart(withoutACLs); !errors.Is(err, model.ErrLessSecure) {
		t.Errorf("after a broker with ACLs had started again, one without gave %v", err)
	}
}

func TestStopRequiringLeavesAnotherDatabaseAlone(t *testing.T) {
	t.Parallel()
	other := brokertest.NewEmptyCluster(t)
	_, err := stopRequiringSays(t, "acls", "--postgres", other.PostgresURL)
	if err == nil || !strings.Contains(err.Error(), "holds no Varve cluster") {
		t.Errorf("the command gave %v", err)
	}
	same(t, "the tables made", other.Int(`SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`), 0)
}

func TestStopRequiringReachesTheDatabaseOfDev(t *testing.T) {
	dir := t.TempDir()
	_, err := stopRequiringSays(t, "acls", "--dev", dir)
	if err == nil || !strings.Contains(err.Error(), "not a data folder") {
		t.Errorf("an empty folder gave %v", err)
	}
	dev := func(acls bool) error {
		config := broker.Defaults()
		config.DataDir, config.Listen, config.HTTP = dir, []string{"127.0.0.1:0"}, "127.0.0.1:0"
		config.Security.ACLs, config.Logger = acls, slog.New(slog.DiscardHandler)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		return broker.RunDev(ctx, config, func(*broker.Broker) { stop() })
	}
	must.Succeed(t, dev(true))
	_, err = stopRequiringSays(t, "acls", "--dev", dir)
	must.Succeed(t, err)
	must.Succeed(t, dev(false))
}
