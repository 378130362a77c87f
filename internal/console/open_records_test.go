package console_test

import (
	"testing"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestAFlagOpensRecordsButWaivesNoLogin(t *testing.T) {
	t.Parallel()
	open := func(c *broker.Config) { c.Console.OpenRecords = true }
	b := brokertest.Start(t, onEveryAddress, open)
	newSeeder(t, b).orders()
	localTab(t, b).get("/records?topic=orders").want(200, "apples")

	secured, _ := startSecured(t, onEveryAddress, open)
	localTab(t, secured).get("/records?topic=orders").want(401).without("apples")
}
