package harness

import (
	"context"
	"fmt"
	"os/exec"
)

// Command is exec.CommandContext for a program that must not outlive the test binary.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = childAttributes()
	return cmd
}

// RunCommand runs cmd to its end. An error includes all that it printed.
func RunCommand(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
