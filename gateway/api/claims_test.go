package api_test

import (
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/api"
)

func TestAConnectionKeepsLittleOfItsClaims(t *testing.T) {
	var c api.Client
	long := strings.Repeat("x", 15_000)
	c.NoteClientID(long + ",varve_az=" + long)
	c.NoteRack(long)
	if claims := c.Claims(); len(claims.ClientID+claims.Zone+claims.Rack) > 300 || claims.Zone == "" {
		t.Errorf("it keeps %.400v", claims)
	}
	note := func() { c.NoteClientID("billing"); c.NoteRack(" a ") }
	must.Equal(t, "allocations for a request like the last", 0, testing.AllocsPerRun(10, note))
	claims := c.Claims()
	must.Equal(t, "the claims", "billing//a", claims.ClientID+"/"+claims.Zone+"/"+claims.Rack)
}

// Postgres would refuse a zone that was cut within a character, and with it the counts of the broker's other clients.
func TestAZoneInAClientIDIsASCII(t *testing.T) {
	const kelvin = "\u212a" // It matches k where case is ignored.
	var c api.Client
	c.NoteClientID("WS_AZ=East" + strings.Repeat(kelvin, 100))
	must.Equal(t, "the zone", "East", c.Claims().Zone)
}

func TestHabitsOfLibraries(t *testing.T) {
	merges := api.Habits{MergesBrokers: true}
	for software, want := range map[[2]string]api.Habits{
		{"librdkafka", "1.9.2"}:                             merges,
		{"librdkafka", "2.8.0-RC1"}:                         merges,
		{"librdkafka", "2.10.0"}:                            {},
		{"confluent-kafka-python", "2.3.0-rdkafka-2.3.0"}:   merges,
		{"confluent-kafka-python", "2.14.0-rdkafka-2.14.0"}: {},
		{"confluent-kafka-go", "2.14.0"}:                    merges,
		{"node-rdkafka", "3.0.0"}:                           merges,
		{"apache-kafka-java", "4.1.0"}:                      {ChecksReplicas: true},
		{"kgo", "1.22.4"}:                                   {},
	} {
		must.Equal(t, software[0]+" "+software[1], want, api.HabitsOf(software[0], software[1]))
	}
}
