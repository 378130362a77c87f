//go:build integration

package deploy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// runsDev runs "varve dev" in an empty folder, and passes a record through it with the same binary.
func runsDev(t *testing.T, binary string) {
	folder, err := os.MkdirTemp("", "varve") //nolint:usetesting // Postgres's socket needs a short path.
	check(t, err)
	t.Cleanup(func() {
		harness.Eventually(t, "the folder's removal", func() bool { return os.RemoveAll(folder) == nil })
	})
	addr := harness.FreeAddr(t)
	dev := &harness.Broker{HTTPAddr: harness.FreeAddr(t)}
	dev.Process = harness.NewProcess(t, "varve dev", "env", "--chdir", folder, binary, "dev", "--listen", addr,
		"--http", dev.HTTPAddr)
	dev.Start()
	brokers := []string{"VARVE_BROKERS=" + addr}
	run(t, brokers, binary, "produce", "greetings", "--create", writeFile(t, filepath.Join(folder, "input"), "hello\n"))
	if got := run(t, brokers, binary, "consume", "greetings"); got != "hello\n" {
		t.Errorf("consumed %q", got)
	}
	dev.Stop()
	_, err = os.Stat(filepath.Join(folder, ".varve"))
	check(t, err)
}

func TestArchive(t *testing.T) {
	t.Parallel()
	const version = "v1.2.3-rc.1"
	dist, script := t.TempDir(), shipped(t, "deploy/archives")
	variables := []string{"QUICK=1", "DIST=" + dist}
	for _, args := range [][]string{{}, {"../up"}, {"v1 -X a=b"}, {version, "plan9/amd64"}} {
		_, err := attempt(t, variables, script, args...)
		mentions(t, err, "usage:")
	}
	run(t, variables, script, version, runtime.GOOS+"/"+runtime.GOARCH)

	name, folder := "varve-"+version+"-"+runtime.GOOS+"-"+runtime.GOARCH, filepath.Join(dist, version)
	mentions(t, run(t, nil, "env", "--chdir", folder, "sha256sum", "--check", "SHA256SUMS"), name+".tar.gz: OK")
	mentions(t, run(t, nil, "tar", "-C", dist, "-xvzf", filepath.Join(folder, name+".tar.gz")), "/LICENSE",
		"/docs/reference/cli.md", "/systemd/varve.service")
	binary := filepath.Join(dist, name, "varve")
	mentions(t, run(t, nil, binary, "version"), version)
	runsDev(t, binary)
}

func TestGoInstallFromAClone(t *testing.T) {
	t.Parallel()
	clone, bin := filepath.Join(t.TempDir(), "varve"), t.TempDir()
	run(t, nil, "git", "clone", "--quiet", "--depth", "1", "file://"+harness.Checkout(t), clone)
	run(t, []string{"GOBIN=" + bin}, "go", "install", "-C", clone, "./cmd/varve")
	check(t, os.RemoveAll(clone))
	runsDev(t, filepath.Join(bin, "varve"))
}

func TestSystemdUnit(t *testing.T) {
	t.Parallel()
	unit := strings.ReplaceAll(readFile(t, shipped(t, "deploy/systemd/varve.service")), "/usr/local/bin/varve",
		harness.Binary(t))
	// systemd-analyze only warns of a line that it does not understand, so its output is checked too.
	verify := harness.Command(t.Context(), harness.Program(t, "systemd-analyze"), "verify",
		writeFile(t, filepath.Join(t.TempDir(), "varve.service"), unit))
	output, err := verify.CombinedOutput()
	if err != nil || regexp.MustCompile(`varve\.service:\d`).Match(output) {
		t.Errorf("systemd-analyze verify: %v\n%s", err, output)
	}

	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(unit)[1]
	}
	services, ip := harness.StartServices(t, harness.Options{}), newIP()
	relocate := strings.NewReplacer("0.0.0.0", ip, "/var/cache/"+setting("CacheDirectory"), t.TempDir()).Replace
	line := strings.Fields(setting("ExecStart"))
	broker := &harness.Broker{Process: harness.NewProcess(t, "the unit", line[0], line[1:]...), HTTPAddr: ip + ":9180"}
	environmentFile := readFile(t, shipped(t, "deploy/systemd/varve.env"))
	for variable := range strings.Lines(setting("Environment") + "\n" + environmentFile) {
		if variable = strings.TrimSpace(variable); variable != "" && variable[0] != '#' {
			broker.Env = append(broker.Env, relocate(variable))
		}
	}
	broker.Env = append(broker.Env, "VARVE_POSTGRES="+services.PostgresURL, "VARVE_BUCKET="+services.BucketURL)
	broker.Start()
	passRecords(t, ip+":9092", 1)
	broker.Stop()
}
