//go:build integration

package clients

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// TestClientsKeepToTheirZone has the two libraries with habits of their own use brokers at bare IP addresses. kcat's
// librdkafka may merge equal addresses, and Java follows a preferred replica only if it is in the replica list.
func TestClientsKeepToTheirZone(t *testing.T) {
	varve := harness.StartCluster(t, harness.Options{Brokers: 3, Zones: []string{"a", "b", "c"}})
	// A client's first requests may go to any zone. Each partition has more bytes than this.
	const firstRequestBytes = 100_000
	addr := varve.Brokers[1].Addr
	lines := make([]string, 200)
	for i := range lines {
		lines[i] = fmt.Sprintf("key-%d\t%s", i, strings.Repeat("x", 5000))
	}
	crossed := func() (bytes float64) {
		for _, broker := range varve.Brokers {
			for series, value := range broker.Metrics() {
				if strings.HasPrefix(series, "varve_cross_zone_bytes_total") && strings.Contains(series, `"client"`) {
					bytes += value
				}
			}
		}
		return bytes
	}
	for _, client := range All() {
		if client.Name != "java" && client.Name != "kcat" {
			continue
		}
		t.Run(client.Name, func(t *testing.T) {
			o, before := observe(t, addr, "zoned-"+client.Name, nil), crossed()
			client.Install(t, addr, Settings{"client.id": "suite,varve_az=a"}).Produce(t, o.topic, "", "", lines)
			if bytes := crossed() - before; bytes > firstRequestBytes {
				t.Errorf("%.0f bytes passed between the producer and other zones", bytes)
			}
			stored := asPrinted(o.next(t, len(lines)))
			byRack := client.Install(t, addr, Settings{"client.rack": "c"})
			// A consumer whose stand-in is slow to reach a leader rightly goes back to that leader.
			eventually(t, func() error {
				before := crossed()
				requireEqual(t, "the records", stored, byRack.Read(t, o.topic))
				if bytes := crossed() - before; bytes == 0 || bytes > firstRequestBytes {
					return fmt.Errorf("%.0f bytes passed between the consumer and other zones", bytes)
				}
				return nil
			})
		})
	}
}
