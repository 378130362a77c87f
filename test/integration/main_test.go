package integration

import (
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/varvelog/varve/base/testkit/pgtest"
)

func TestMain(m *testing.M) {
	// Sarama's metrics start a goroutine that cannot be stopped.
	saramaMetrics := goleak.IgnoreTopFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick")
	os.Exit(pgtest.MainWithoutLeaks(m, saramaMetrics))
}
