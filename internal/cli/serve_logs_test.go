package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/broker"
)

// loggedWith returns what the flags make of one line at info and one at warn.
func loggedWith(flags ...string) (string, error) {
	var log strings.Builder
	app := cli.App{Flags: logFlags(new(broker.Config)), ErrWriter: &log, Action: func(c *cli.Context) error {
		logger, err := newLogger(c)
		if err != nil {
			return err
		}
		logger.Info("calm")
		logger.Warn("worried", "group", "a\"b\nc")
		return nil
	}}
	err := app.Run(append([]string{"varve"}, flags...))
	return log.String(), err
}

func TestLogsAreTextByDefault(t *testing.T) {
	log, err := loggedWith()
	if err != nil || strings.Count(log, "\n") != 2 || !strings.Contains(log, `level=WARN msg=worried group="a\"b\nc"`) {
		t.Errorf("the log is %q, %v", log, err)
	}
}

func TestLogsInJSONFromALevel(t *testing.T) {
	log, err := loggedWith("--log-format", "JSON", "--log-level", "warn")
	if err != nil {
		t.Fatal(err)
	}
	var line struct{ Time, Level, Msg, Group string }
	if err := json.Unmarshal([]byte(log), &line); err != nil || line.Time == "" || line.Level != "WARN" ||
		line.Msg != "worried" ||
		line.Group != "a\"b\nc" {
		t.Errorf("the log is %q, %v", log, err)
	}
}

func TestBadLogFlagsAreRefusedByName(t *testing.T) {
	for _, flag := range []string{"--log-format", "--log-level"} {
		if _, err := loggedWith(flag, "loud"); err == nil || !strings.Contains(err.Error(), flag+` "loud"`) {
			t.Errorf("%s loud gives %v", flag, err)
		}
	}
}
