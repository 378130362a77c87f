//go:build integration

package clients

import (
	"testing"

	"github.com/varvelog/varve/test/harness/kafka"
)

// StartTool starts one of Kafka's own tools. The class is named from within org.apache.kafka.tools, as in
// "TopicCommand".
func StartTool(t testing.TB, class string, args ...string) *Process {
	t.Helper()
	classpath := kafka.Classpath(t, kafka.Tools, kafka.Logger)
	return start(t, class, kafka.Java(t.Context(), classpath, "org.apache.kafka.tools."+class, args...))
}

// RunTool runs a tool to a successful end, and returns the lines that it printed.
func RunTool(t testing.TB, class string, args ...string) []string {
	t.Helper()
	tool := StartTool(t, class, args...)
	tool.Stop(t)
	return tool.lines(t)
}
