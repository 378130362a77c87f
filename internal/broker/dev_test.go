package broker_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/varvelog/varve/internal/broker"
)

func TestDevIgnoresVariablesMeantForAnotherPostgres(t *testing.T) {
	for name, value := range map[string]string{
		"PGSERVICE": "production", "PGSERVICEFILE": t.TempDir() + "/absent", "PGOPTIONS": "-c role=reporting",
		"PGREQUIREAUTH": "scram-sha-256", "PGTARGETSESSIONATTRS": "standby",
	} {
		t.Setenv(name, value)
	}
	config := broker.Defaults()
	config.DataDir, config.Listen, config.HTTP = t.TempDir(), []string{"127.0.0.1:0"}, "127.0.0.1:0"
	config.Logger = slog.New(slog.DiscardHandler)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	served := false
	if err := broker.RunDev(ctx, config, func(*broker.Broker) { served = true; stop() }); err != nil || !served {
		t.Errorf("served: %t, error: %v", served, err)
	}
}
