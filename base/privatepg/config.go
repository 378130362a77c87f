// Package privatepg runs a Postgres that belongs to one process: it lives in a folder of that
// process, listens on a Unix socket that only the same user can reach, and ends when the
// process does, however that happens.
//
// The folder holds:
//
//	data/         the cluster, which is never erased
//	data.new/     a cluster that initdb has not finished
//	run/          the socket, unless the path would be too long
//	postgres.log  the output since the last start
//	owner.lock    held by the process that called Start
//	server.lock   held by every Postgres process
package privatepg

import (
	"log/slog"
	"os"
	"strings"
)

// Config says where and how to run Postgres.
type Config struct {
	// Dir is created if it is missing, and is closed to other users.
	Dir string
	// Logger may be nil.
	Logger *slog.Logger
	// Settings are postgresql.conf parameters. If they turn TCP on, it demands a password,
	// and no role has one at first.
	Settings map[string]string
}

// UnsetVariables removes from this process the PG* variables that the user has set for other servers. The
// driver reads them for every connection, and no URL can override some of them, such as PGSERVICE.
func UnsetVariables() error {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") {
			if err := os.Unsetenv(name); err != nil {
				return err
			}
		}
	}
	return nil
}
