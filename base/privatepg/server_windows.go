package privatepg

import (
	"context"
	"errors"
)

var errWindows = errors.New("the private Postgres of 'varve dev' does not run on Windows: run 'varve dev' in WSL " +
	"('wsl --install' sets it up), where Windows programs and varve's other commands reach it on localhost")

// Supported returns nil if this operating system can run a private Postgres. Windows cannot, since it lacks the
// process groups and inherited locks by which that Postgres ends with its owner.
func Supported() error { return errWindows }

// Server is never started on Windows. It is here so that the callers of Start compile.
type Server struct{}

// Start fails, as Supported does.
func Start(context.Context, Config) (*Server, error) { return nil, errWindows }

// InitdbCommand fails, as Supported does.
func InitdbCommand(context.Context) ([]string, error) { return nil, errWindows }

// URL returns nothing.
func (*Server) URL() string { return "" }

// Done returns a channel that never closes.
func (*Server) Done() <-chan struct{} { return nil }

// Stop fails, as Supported does.
func (*Server) Stop() error { return errWindows }

// Crash fails, as Supported does.
func (*Server) Crash() error { return errWindows }
