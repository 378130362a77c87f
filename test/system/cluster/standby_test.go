//go:build integration

package cluster

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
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
	listening, stop := context.WithTimeout(ctx, must.Timeout)
	defer stop()
	store.Layout.ListenForChanges(listening, stop)
	if !errors.Is(listening.Err(), context.Canceled) {
		t.Error("cannot listen for changes")
	}
}
