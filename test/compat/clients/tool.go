//go:build integration

package clients

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

// StartTool starts one of Kafka's own tools. The class is named from within org.apache.kafka.tools, as in
// "TopicCommand".
func StartTool(t testing.TB, class string, args ...string) *Process {
	t.Helper()
	jvm, classpath := installTools(t)
	return start(t, class, jvm.Command(t.Context(), classpath, toolsPackage+class, args...))
}

const toolsPackage = "org.apache.kafka.tools."

func installTools(t testing.TB) (jvm kafka.JVM, classpath string) {
	classpath = kafka.Classpath(t, kafka.Tools, kafka.Logger)
	// The sample run loads the admin client, which then gives up on an address where nothing listens.
	impatient := filepath.Join(t.TempDir(), "admin.properties")
	must.Succeed(t, os.WriteFile(impatient, []byte("default.api.timeout.ms=500\nrequest.timeout.ms=500\n"), 0o600))
	sample := []string{"--list", "--bootstrap-server", harness.FreeAddr(t), "--command-config", impatient}
	return kafka.QuickJVM(t, classpath, toolsPackage+"TopicCommand", sample...), classpath
}

// RunTool runs a tool to a successful end, and returns the lines that it printed.
func RunTool(t testing.TB, class string, args ...string) []string {
	t.Helper()
	tool := StartTool(t, class, args...)
	tool.Stop(t)
	return tool.lines(t)
}
