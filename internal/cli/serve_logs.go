package cli

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/broker"
)

var logLevels = map[string]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
}

// logFlags are the flags of logs and profiles.
func logFlags(config *broker.Config) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "log-format", Value: "text", Usage: "`FORMAT` of the log: text or json"},
		&cli.StringFlag{Name: "log-level", Value: "info", Usage: "least `LEVEL` that is logged: debug, info, warn or error"},
		&cli.BoolFlag{Name: "pprof", Destination: &config.Profiling, Usage: "serve Go's profiles at /debug/pprof/ on --http, with no login"},
	}
}

func newLogger(c *cli.Context) (*slog.Logger, error) {
	word := func(flag string) string { return strings.ToLower(strings.TrimSpace(c.String(flag))) }
	level, known := logLevels[word("log-level")]
	if !known {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", c.String("log-level"))
	}
	options := &slog.HandlerOptions{Level: level}
	switch word("log-format") {
	case "text":
		return slog.New(slog.NewTextHandler(c.App.ErrWriter, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(c.App.ErrWriter, options)), nil
	}
	return nil, fmt.Errorf("--log-format %q is not text or json", c.String("log-format"))
}
