//go:build integration

package clients

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// installKcat needs no program of ours. It translates each command into kcat's own flags.
func installKcat(t testing.TB) launcher {
	kcat := harness.Program(t, "kcat")
	return func(ctx context.Context, command string, options, settings Settings) *exec.Cmd {
		args := []string{"-b", options["brokers"]}
		for _, setting := range settings.pairs("") {
			args = append(args, "-X", setting)
		}
		return harness.Command(ctx, kcat, append(args, kcatFlags(command, options)...)...)
	}
}

func kcatFlags(command string, options Settings) []string {
	if command == "produce" {
		flags := []string{"-P", "-t", options["topic"], "-K", "\t"}
		if codec := options["codec"]; codec != "" {
			flags = append(flags, "-z", codec)
		}
		if headers := options["headers"]; headers != "" {
			for header := range strings.SplitSeq(headers, ",") {
				flags = append(flags, "-H", header)
			}
		}
		return flags
	}
	flags := []string{"-u", "-Z", "-f", `%p\t%o\t%T\t%k\t%s\t%h\n`}
	if command == "consume" {
		return append(flags, "-X", "auto.offset.reset=earliest", "-G", options["group"], options["topic"])
	}
	start := "beginning"
	if millis := options["time"]; millis != "" {
		start = "s@" + millis
	}
	return append(flags, "-C", "-t", options["topic"], "-o", start, "-e")
}
