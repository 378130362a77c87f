package metrics_test

import (
	"strconv"
	"testing"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/testkit/must"
)

func TestAHeavyClientOutlastsAnyNumberOfLightOnes(t *testing.T) {
	set, heavy := metrics.New(), metrics.ZoneClient{ClientID: "heavy"}
	set.CrossZone.Count(metrics.ToBroker, heavy, 60, 40)
	set.CrossZone.Count(metrics.ToClient, heavy, 7, 0)
	set.CrossZone.Count(metrics.ToBroker, metrics.ZoneClient{}, 900, 0)
	for i := range 5000 {
		set.CrossZone.Count(metrics.ToClient, metrics.ZoneClient{ClientID: strconv.Itoa(i)}, 0, 1)
	}
	kept := set.CrossZone.Heaviest(5000, true)
	if want := (metrics.ZoneClientBytes{ZoneClient: heavy, BetweenBrokers: 100, ToBrokers: 7}); kept[0] != want ||
		len(kept) > 1024 {
		t.Errorf("%d clients are kept, and the heaviest is %+v", len(kept), kept[0])
	}
	must.Equal(t, "clients after a restart", 0, len(set.CrossZone.Heaviest(1, false)))
	must.Equal(t, "the totals", metrics.Totals{CrossZoneBrokerBytes: 1000, CrossZoneClientBytes: 5007}, set.Totals())
}
