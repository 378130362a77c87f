//go:build integration

package cluster

import (
	"context"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
)

func TestAStandbyIsPassedOver(t *testing.T) {
	ctx := t.Context()
	primary := pgtest.StartServer(t, map[string]string{"fsync": "off"})
	url := primary.URL(t)
	standby := primary.StartStandby(primary.Addr())

	_, err := metadata.Open(ctx, strings.Replace(url, primary.Addr(), standby.Addr(), 1))
	if err == nil || !strings.Contains(err.Error(), "at the primary") {
		t.Errorf("opening the standby gave %v", err)
	}
	store, err := metadata.Open(ctx, strings.Replace(url, primary.Addr(), standby.Addr()+","+primary.Addr(), 1))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	listening, stop := context.WithCancel(ctx)
	defer stop()
	if err := store.Layout.ListenForChanges(listening, stop); listening.Err() == nil {
		t.Errorf("cannot listen for hints: %v", err)
	}
}
