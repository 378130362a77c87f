package cli

import (
	"encoding/json"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

func runAlone(t *testing.T, args ...string) (string, error) {
	parsing.Lock()
	defer parsing.Unlock()
	var stdout strings.Builder
	err := Run(t.Context(), args, strings.NewReader(""), &stdout, io.Discard)
	return stdout.String(), err
}

func TestBashCompletesCommandsAndFlags(t *testing.T) {
	script, err := runAlone(t, "completion", "bash")
	if err != nil {
		t.Fatal(err)
	}
	const press = `COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _varve; echo "${COMPREPLY[*]}"`
	for line, want := range map[string]string{
		"varve to":                      "topic",
		"varve topic de":                "describe delete",
		"varve topic create orders --p": "--partitions",
		"varve serve --post":            "--postgres",
		"varve produce orders ":         "",
	} {
		args := append([]string{"-c", script + press, "bash"}, strings.Split(line, " ")...)
		got, err := exec.Command("bash", args...).CombinedOutput()
		if first, _, _ := strings.Cut(strings.TrimSpace(string(got)), " --"); err != nil || first != want {
			t.Errorf("%q completes to %q, %v; want %q", line, got, err, want)
		}
	}
}

func TestCompletionNamesItsShells(t *testing.T) {
	for _, shell := range []string{"zsh", "fish"} {
		if script, err := runAlone(t, "completion", shell); err != nil || !strings.Contains(script, "reset-offsets") {
			t.Errorf("the %s script lacks the subcommands: %v", shell, err)
		}
	}
	if _, err := runAlone(t, "completion", "csh"); err == nil || !strings.Contains(err.Error(), "bash, zsh and fish") {
		t.Errorf("completion csh = %v, want the list of shells", err)
	}
}

func TestVersionDescribesTheBuild(t *testing.T) {
	output, err := runAlone(t, "version", "--json")
	var build map[string]string
	if err != nil || json.Unmarshal([]byte(output), &build) != nil || build["go"] != runtime.Version() ||
		build["version"] == "" {
		t.Errorf("version --json = %q, %v", output, err)
	}
}
