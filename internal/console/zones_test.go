package console_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

func TestTheBillNamesTheClientsThatCrossZones(t *testing.T) {
	t.Parallel()
	b, seed := startSecured(t, brokertest.InZone("east"))
	other := b.Start(brokertest.InZone("west"), brokertest.Secured("SASL_PLAINTEXT", nil))
	seed.user("ada", "hers")
	seed.acl(allow("ada", kadm.OpDescribe).Clusters())
	seed.topic("wide", 8)
	asAdmin := kgo.SASL(plain.Auth{User: brokertest.Admin, Pass: rights.Password}.AsMechanism())
	for _, id := range []string{"<script>\u202e\x00,varve_az=north", "local,varve_az=east"} {
		client := newSeeder(t, b, asAdmin, kgo.ClientID(id))
		for partition := range int32(8) {
			client.produce(&kgo.Record{Topic: "wide", Partition: partition})
		}
	}

	tab := openTab(t, other)
	tab.logIn("ada", "hers").want(303)
	tab.get("/").want(200, "Zone", "east", "west")
	tab.get("/broker").want(200, "in zone west")
	tab.await("/cost", "Across zones: between brokers").
		want(200, "$0.02 per GiB", "clients whose bytes cross zones are hidden").without("varve_az", "User:admin")
	seed.acl(allow("ada", kadm.OpDescribeConfigs).Clusters())
	tab.await("/cost", "local,varve_az=east User:admin 127.0.0.1 east")
	tab.await("/cost", "<script>⟨U+202E⟩⟨U+0000⟩,varve_az=north User:admin 127.0.0.1 north 0 B").
		without("<script>⟨")
	tab.get("/cost?cross-zone=0.5").want(200, "$0.5 per GiB")
}
