package cluster

import (
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/metadata/model"
)

func TestABrokerWithALongerLeaseIsGivenAllOfItAfterAnOutage(t *testing.T) {
	t.Parallel()
	const short = 500 * time.Millisecond
	url := metadatatest.URL(t)
	// Each row has lapsed and is not renewed, as when Postgres has just come back.
	lapsed := func(place string, lease time.Duration) model.SessionID {
		store, err := metadata.Open(t.Context(), url)
		must.Succeed(t, err)
		defer store.Close()
		settings := &model.BrokerSettings{Lease: lease}
		session, err := store.OpenSession(t.Context(), metadata.Registration{Place: place, Settings: settings})
		must.Succeed(t, err)
		defer session.Disconnect()
		_, err = session.Join(t.Context())
		must.Succeed(t, err)
		return session.ID()
	}
	patient, hasty := lapsed("patient", time.Hour), lapsed("hasty", short)

	m := join(t, pgproxy.Start(t, url), short)
	must.Eventually(
		t,
		"the broker with the short lease is fenced",
		func() bool { return m.View().Broker(hasty) == nil },
	)
	view, err := m.Refresh(t.Context())
	must.Succeed(t, err)
	if view.Broker(patient) == nil {
		t.Error("the broker with the long lease was fenced before it could renew")
	}
}
