package metadata_test

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/metadatatest"
)

func TestClientsThatCrossZonesAddUpForADay(t *testing.T) {
	t.Parallel()
	database := must.Get(metadata.Open(t.Context(), metadatatest.URL(t)))(t)
	t.Cleanup(database.Close)
	statistics := database.Statistics
	odd := metrics.ZoneClient{ClientID: "\x00\xff", Principal: "User:ada", Host: "10.0.0.1", Zone: "a"}
	unnamed := metrics.ZoneClient{Zone: "b"}
	now, first := time.Now(), uuid.New()
	set := func(counter uuid.UUID, age time.Duration, client metrics.ZoneClient, bytes int64) {
		counted := []metrics.ZoneClientBytes{{ZoneClient: client, BetweenBrokers: bytes, ToBrokers: 1}}
		must.Succeed(t, statistics.SetCrossZoneClients(t.Context(), counter, now.Add(-age), counted))
	}
	set(first, 26*time.Hour, unnamed, 9000)
	set(first, time.Hour, odd, 100)
	set(first, 0, odd, 5)
	set(first, 0, odd, 20)
	set(uuid.New(), 0, odd, 3)
	set(uuid.New(), 0, unnamed, 50)
	want := []metrics.ZoneClientBytes{
		{ZoneClient: odd, BetweenBrokers: 123, ToBrokers: 3}, {ZoneClient: unnamed, BetweenBrokers: 50, ToBrokers: 1},
	}
	must.Equal(t, "the clients", want, must.Get(statistics.ReadCrossZoneClients(t.Context(), time.Time{}, 10))(t))
	must.Equal(t, "the heaviest", want[:1], must.Get(statistics.ReadCrossZoneClients(t.Context(), time.Time{}, 1))(t))
}
