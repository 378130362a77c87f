//go:build integration

package clients

import (
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

// TestInstall fetches and builds everything that the suites need. Each suite would do that for itself, but running this
// first keeps their clusters from idling through the downloads, and tells a failed download from a failed test.
func TestInstall(t *testing.T) {
	for _, artifact := range []string{kafka.Broker, kafka.Streams, kafka.Connect, kafka.MirrorMaker} {
		kafka.Classpath(t, artifact, kafka.Logger)
	}
	installTools(t)
	for _, client := range All() {
		client.install(t)
	}
	harness.Binary(t)
}
