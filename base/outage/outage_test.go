package outage

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
)

func TestOutageIsLoggedAtItsStartAndItsEnd(t *testing.T) {
	var logged strings.Builder
	r := NewReporter(slog.New(slog.NewTextHandler(&logged, nil)), "bucket")
	r.Worked()
	if r.Failed(context.Canceled); r.Failing() {
		t.Error("a cancelled call began an outage")
	}
	r.Failed(io.EOF)
	if r.Failed(io.EOF); !r.Failing() {
		t.Error("a failed call began no outage")
	}
	r.Worked()
	r.Worked()
	if lines := strings.Count(logged.String(), "\n"); lines != 2 || r.Failing() {
		t.Errorf("one outage logged:\n%s", &logged)
	}
}
