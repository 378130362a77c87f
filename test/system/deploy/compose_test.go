//go:build integration

package deploy_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/test/harness"
)

// handOver is the time that the manual says to give a broker for shutting down.
const handOver = 45 * time.Second

func TestComposeFilesKeepTheRules(t *testing.T) {
	t.Parallel()
	pinned := regexp.MustCompile(`:(v|RELEASE\.)?\d+[.-]\d+`)
	for _, file := range []string{"docker-compose.yml", "localstack/docker-compose.yml"} {
		services := readCompose(t, file)
		for name, spec := range services {
			if spec.Build == nil && !pinned.MatchString(spec.Image) {
				t.Errorf("%s: the image %q is not pinned", file, spec.Image)
			}
			if runsOnce := spec.Entrypoint != nil; !runsOnce && spec.Healthcheck.Test == nil {
				t.Errorf("%s: %s has no health check", file, name)
			}
			for _, port := range spec.Ports {
				if port.HostIP != "127.0.0.1" {
					t.Errorf("%s: port %s is published on %q", file, port.Published, port.HostIP)
				}
			}
			for _, volume := range spec.Volumes {
				if volume.Type != "bind" {
					continue
				}
				// Docker would mount a new, empty folder in place of a missing file.
				info, err := os.Stat(volume.Source)
				if err != nil || info.IsDir() || strings.HasSuffix(volume.Source, ".sh") && info.Mode()&0o100 == 0 {
					t.Errorf("%s: %s mounts %s, which is no file, or a script that cannot run (%v)", file, name,
						volume.Source, err)
				}
			}
		}
		if grace, _ := time.ParseDuration(services["broker"].StopGracePeriod); grace < handOver {
			t.Errorf("%s: brokers get %v to stop", file, grace)
		}
	}
}

// bringUp is "docker compose up --wait". It returns the addresses of the two listeners.
func bringUp(s *stack) []string {
	s.up("kafka")
	s.awaitHealthy(s.containers["kafka"][0])
	return []string{s.published("9092"), asName(s.address("kafka", nil, "19092"))}
}

// passRecordsInCompose also checks that brokers are listed as "localhost" in lower case, the only spelling that musl
// resolves.
func passRecordsInCompose(t *testing.T, addr string, brokers int) string {
	t.Helper()
	return passRecordsVia(t, addr, brokers, func(told string) bool { return strings.HasPrefix(told, "localhost:") })
}

func TestComposeOnMinIO(t *testing.T) {
	t.Parallel()
	s := newStack(t, "docker-compose.yml")
	listeners := bringUp(s)
	first := slices.Clone(s.containers["broker"])
	var topic string
	for _, addr := range listeners {
		topic = passRecordsInCompose(t, addr, len(first))
	}

	// With the first brokers gone, HAProxy can serve only by having found the new one.
	added := s.start("broker")
	s.awaitHealthy(added)
	for _, c := range first {
		s.stop(c)
	}
	s.awaitHealthy(s.containers["kafka"][0])
	for _, addr := range listeners {
		passRecordsInCompose(t, addr, 1)
	}
	console := "http://" + s.published("9180")
	harness.Eventually(t, "the console", func() bool { return consoleStatus(t, console, "localhost") == "200" })
	consoleAnswersTo(t, console, "localhost", "127.0.0.1")
	for _, line := range [][]string{
		{"varve", "check", "--deep"}, {"varve", "replay", topic}, {"varve", "consume", topic},
	} {
		_, err := s.exec(added, line...)
		check(t, err)
	}

	// HAProxy must also recover from having no broker at all, when the brokers' name does not resolve.
	s.stop(added)
	harness.Eventually(t, "HAProxy to be unhealthy", func() bool { return !s.healthy(s.containers["kafka"][0]) })
	// HAProxy takes a new address to be up until its first check, so its health does not say that a broker is ready.
	s.awaitHealthy(s.start("broker"))
	s.awaitHealthy(s.containers["kafka"][0])
	mentions(t, run(t, nil, harness.Binary(t), "consume", topic, "--brokers", listeners[0]), "for partition 0",
		"for partition 5")

	if status := s.start("bucket").Wait(); status != 0 {
		t.Errorf("the bucket's set-up exits with %d when it runs again", status)
	}
}

func TestComposeOnLocalStack(t *testing.T) {
	t.Parallel()
	s := newStack(t, "localstack/docker-compose.yml")
	if url := s.services["broker"].Environment["VARVE_BUCKET"]; !strings.HasPrefix(url, "s3://") {
		t.Errorf("the bucket is %s, want the s3:// driver", url)
	}
	for _, addr := range bringUp(s) {
		passRecordsInCompose(t, addr, len(s.containers["broker"]))
	}
	s.up("smoke")
	smoke := s.containers["smoke"][0]
	if status := smoke.Wait(); status != 0 {
		t.Errorf("the smoke test exited with %d", status)
	}
	mentions(t, smoke.Log(), "smoke test passed")
}
