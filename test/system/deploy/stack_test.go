//go:build integration

package deploy_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/test/harness"
)

// service is one of a Compose file, as "docker compose config" prints it.
type service struct {
	Image               string
	Build               *struct{ Context, Dockerfile string }
	Entrypoint, Command []string
	Environment         map[string]string
	Healthcheck         struct{ Test []string }
	DependsOn           map[string]struct{ Condition string } `json:"depends_on"`
	Deploy              struct{ Replicas int }
	StopGracePeriod     string `json:"stop_grace_period"`
	Volumes             []struct{ Type, Source, Target string }
	Ports               []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}
}

func readCompose(t *testing.T, file string) map[string]service {
	var project struct{ Services map[string]service }
	noEngine := []string{"DOCKER_HOST=unix://" + filepath.Join(t.TempDir(), "none"), "DOCKER_CONFIG=" + t.TempDir()}
	config := run(t, noEngine, "docker-compose", "--file", shipped(t, file), "--profile", "*", "config",
		"--format", "json")
	check(t, json.Unmarshal([]byte(config), &project))
	return project.Services
}

// stack stands in for the container engine.
type stack struct {
	t          *testing.T
	services   map[string]service
	containers map[string][]*container
	names      *nameServer
	alpine     string
	// ports are where HAProxy and Postgres listen, by service and port. Both are on 127.0.0.1.
	ports map[string]string
}

type container struct {
	*harness.Process // nil for a server that the test runs by other means
	name, ip         string
	// paths maps the container's files to this machine's.
	paths     map[string]string
	variables []string
}

func newStack(t *testing.T, file string) *stack {
	return &stack{
		t: t, services: readCompose(t, file), containers: map[string][]*container{},
		names: startNameServer(t), alpine: alpinePrograms(t), ports: map[string]string{},
	}
}

// up starts a service after those that it depends on, and waits for those only as the file says.
func (s *stack) up(name string) {
	if s.containers[name] != nil {
		return
	}
	needs := s.services[name].DependsOn
	for _, other := range slices.Sorted(maps.Keys(needs)) {
		s.up(other)
		for _, c := range s.containers[other] {
			switch needs[other].Condition {
			case "service_healthy":
				s.awaitHealthy(c)
			case "service_completed_successfully":
				if status := c.Wait(); status != 0 {
					s.t.Fatalf("%s exited with %d", other, status)
				}
			}
		}
	}
	for range max(s.services[name].Deploy.Replicas, 1) {
		s.start(name)
	}
}

// start adds a container to a service.
func (s *stack) start(name string) *container {
	t, spec := s.t, s.services[name]
	c := &container{name: name, ip: newIP(), paths: map[string]string{}}
	s.containers[name] = append(s.containers[name], c)
	for _, volume := range spec.Volumes {
		c.paths[volume.Target] = t.TempDir()
		if volume.Type == "bind" {
			text := strings.Replace(readFile(t, volume.Source), "parse-resolv-conf", "nameserver test DNS", 1)
			text = strings.Replace(s.relocate(c, text), "test DNS", "test "+s.names.addr, 1)
			c.paths[volume.Target] = writeFile(t, filepath.Join(t.TempDir(), "mounted"), text)
		}
	}
	entrypoint := spec.Entrypoint
	if spec.Build != nil {
		if built := filepath.Join(spec.Build.Context, spec.Build.Dockerfile); built != shipped(t, "deploy/Dockerfile") {
			t.Fatalf("%s builds %s", name, built)
		}
		image := readImage(t)
		c.variables, c.paths[image.writable[0]] = append(image.variables, "PATH="+s.alpine), t.TempDir()
		if entrypoint == nil {
			entrypoint = image.entrypoint
		}
	}
	for variable, value := range spec.Environment {
		c.variables = append(c.variables, variable+"="+value)
	}
	c.variables = append(s.relocateAll(c, c.variables), "HOME="+t.TempDir())

	switch repository, _, _ := strings.Cut(spec.Image, ":"); {
	case entrypoint != nil:
	case repository == "haproxy":
		entrypoint = []string{"haproxy", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"}
	case repository == "pgsty/silo":
		entrypoint = []string{"minio"}
	case repository == "postgres":
		s.startPostgres(c, spec)
		return c
	case repository == "localstack/localstack":
		s.startS3(c)
		return c
	default:
		t.Fatalf("nothing here stands in for the image %q", spec.Image)
	}
	line := s.relocateAll(c, slices.Concat(entrypoint, spec.Command))
	c.Process = harness.NewProcess(t, name+" at "+c.ip, s.program(c, line[0]), line[1:]...)
	c.Env = append(c.Env, c.variables...)
	c.Launch()
	s.names.set(c.ip, name)
	return c
}

func (s *stack) stop(c *container) {
	c.Stop()
	s.names.set(c.ip, "")
}

func (s *stack) startPostgres(c *container, spec service) {
	t, settings := s.t, map[string]string{}
	for _, arg := range spec.Command {
		if setting, value, found := strings.Cut(arg, "="); found {
			settings[setting] = value
		}
	}
	server := pgtest.StartServer(t, settings)
	conn, err := pgx.Connect(t.Context(), server.URL(t))
	check(t, err)
	defer conn.Close(t.Context())
	for _, statement := range []string{
		fmt.Sprintf("ALTER ROLE %s PASSWORD '%s'",
			spec.Environment["POSTGRES_USER"], spec.Environment["POSTGRES_PASSWORD"]),
		"CREATE DATABASE " + spec.Environment["POSTGRES_DB"],
	} {
		_, err := conn.Exec(t.Context(), statement)
		check(t, err)
	}
	s.ports[c.name+":5432"] = server.Addr()
	c.variables = append(c.variables, "PGPORT="+strings.TrimPrefix(server.Addr(), "127.0.0.1:"))
}

// startS3 serves an S3 with no bucket, and then runs the scripts that LocalStack would.
func (s *stack) startS3(c *container) {
	listener, err := net.Listen("tcp", c.ip+":4566")
	check(s.t, err)
	server := httptest.NewUnstartedServer(gofakes3.New(s3mem.New()).Server())
	server.Listener.Close()
	server.Listener = listener
	server.Start()
	s.t.Cleanup(server.Close)
	if s.healthy(c) {
		s.t.Error("LocalStack is healthy before it has a bucket")
	}
	for target, script := range c.paths {
		if strings.HasPrefix(target, "/etc/localstack/init/ready.d/") {
			run(s.t, nil, "busybox", "sh", script)
		}
	}
}

func (s *stack) program(c *container, name string) string {
	if spec := s.services[c.name]; spec.Build != nil || strings.HasPrefix(spec.Image, "haproxy:") && name != "haproxy" {
		return filepath.Join(s.alpine, name)
	}
	return harness.Program(s.t, name)
}

// exec is "docker compose exec".
func (s *stack) exec(c *container, line ...string) (string, error) {
	line = s.relocateAll(c, line)
	return attempt(s.t, c.variables, s.program(c, line[0]), line[1:]...)
}

func (s *stack) healthy(c *container) bool {
	test := s.services[c.name].Healthcheck.Test
	if len(test) == 0 || test[0] != "CMD" {
		s.t.Fatalf("the health check of %s is %q", c.name, test)
	}
	_, err := s.exec(c, test[1:]...)
	return err == nil
}

func (s *stack) awaitHealthy(c *container) {
	if c.Process != nil {
		c.WaitUntil("to be healthy", func() bool { return s.healthy(c) })
	} else {
		harness.Eventually(s.t, c.name+" to be healthy", func() bool { return s.healthy(c) })
	}
}

var hostAndPort = regexp.MustCompile(`[a-z0-9.]+:\d+(-\d+)?`)

// relocate turns the addresses and paths that a container sees into this machine's.
func (s *stack) relocate(c *container, text string) string {
	text = hostAndPort.ReplaceAllStringFunc(text, func(addr string) string {
		host, ports, _ := strings.Cut(addr, ":")
		port, last, isRange := strings.Cut(ports, "-")
		switch {
		case host == "0.0.0.0" || host == "127.0.0.1":
			addr = s.address(c.name, c, port)
		case host == "localhost":
			addr = s.published(port)
		case s.services[host].Image != "":
			addr = asName(s.address(host, nil, port))
		default:
			return addr // The brokers' name is left to DNS.
		}
		if isRange {
			_, moved, _ := strings.Cut(addr, ":")
			addr += fmt.Sprint("-", s.number(moved)+s.number(last)-s.number(port))
		}
		return addr
	})
	for inside, outside := range c.paths {
		if text == inside || strings.HasSuffix(text, "="+inside) {
			return strings.TrimSuffix(text, inside) + outside
		}
	}
	return text
}

func (s *stack) number(text string) int { return must.Get(strconv.Atoi(text))(s.t) }

// portRuns counts the runs of ports that freePorts has tried.
var portRuns atomic.Int32

// freePorts returns the first address of a run of free ports, long enough for a range in a Compose file. The runs lie
// below the ports that the harness gives out.
func freePorts(t *testing.T) string {
	const length, lowest, runs = 16, 2000, 400
	for range runs {
		first, free := lowest+(os.Getpid()*length+int(portRuns.Add(1)))%runs*length, true
		for port := first; port < first+length && free; port++ {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			free = err == nil && listener.Close() == nil
		}
		if free {
			return fmt.Sprint("127.0.0.1:", first)
		}
	}
	t.Fatal("found no run of free ports")
	return ""
}

func (s *stack) relocateAll(c *container, texts []string) []string {
	moved := make([]string, len(texts))
	for i, text := range texts {
		moved[i] = s.relocate(c, text)
	}
	return moved
}

// address returns the local address of a service's port, on the container c, or on the service's first container.
func (s *stack) address(name string, c *container, port string) string {
	key := name + ":" + port
	if s.ports[key] == "" && strings.HasPrefix(s.services[name].Image, "haproxy:") {
		s.ports[key] = freePorts(s.t)
	}
	if s.ports[key] != "" {
		return s.ports[key]
	}
	if s.containers[name] == nil {
		s.t.Fatalf("%s is needed before it has started", key)
	}
	return cmp.Or(c, s.containers[name][0]).ip + ":" + port
}

// published returns the local address that stands for a published port of the host.
func (s *stack) published(port string) string {
	for name, spec := range s.services {
		for _, mapping := range spec.Ports {
			if mapping.Published == port {
				return asName(s.address(name, nil, fmt.Sprint(mapping.Target)))
			}
		}
	}
	s.t.Fatalf("no service publishes port %s", port)
	return ""
}
