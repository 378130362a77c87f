//go:build integration

package clients

import "testing"

func testQuotas(t *testing.T, c cluster) {
	const entity = "--entity-type users --entity-name metered --entity-type clients --entity-default"
	c.run(t, "ConfigCommand", entity+" --alter --add-config producer_byte_rate=1024,consumer_byte_rate=2048")
	c.run(t, "ConfigCommand", entity+" --alter --delete-config consumer_byte_rate")
	described := c.run(t, "ConfigCommand", entity+" --describe")
	requireLines(t, described, 1, "'metered'.*default client-id.* producer_byte_rate=1024")
	requireLines(t, described, 0, "consumer_byte_rate")
}
