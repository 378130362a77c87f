package kafka

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/varvelog/varve/test/harness"
)

// Version is the release of Apache Kafka that the suites use.
const Version = "4.4.0"

// Maven coordinates for Classpath.
const (
	Broker      = "org.apache.kafka:kafka_2.13:" + Version
	Clients     = "org.apache.kafka:kafka-clients:" + Version
	Tools       = "org.apache.kafka:kafka-tools:" + Version
	Streams     = "org.apache.kafka:kafka-streams:" + Version
	Connect     = "org.apache.kafka:connect-runtime:" + Version
	MirrorMaker = "org.apache.kafka:connect-mirror:4.1.1"
	// Logger sends the warnings of Kafka's classes to standard error.
	Logger = "org.slf4j:slf4j-simple:1.7.36"
)

const copyDependencies = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

// JVM is the options of a Java virtual machine.
type JVM []string

var (
	// LightJVM trades peak speed for a quick start and a small footprint.
	LightJVM = JVM{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms64m", "-Xmx512m"}
	// BrokerJVM has the heap and the collector that Kafka's own scripts choose for a broker.
	BrokerJVM = slices.Concat(JVM{"-Xms1G", "-Xmx1G"}, tuned)
	// ToolJVM has those that they choose for a tool.
	ToolJVM = slices.Concat(JVM{"-Xmx512M"}, tuned)

	tuned = JVM{
		"-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
		"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
	}
)

// Classpath returns a Java class path that holds the artifacts, each given as group:name:version, and all that they
// need at run time.
func Classpath(t testing.TB, artifacts ...string) string {
	t.Helper()
	pom, err := pomFor(artifacts)
	if err != nil {
		t.Fatal(err)
	}
	dir := Cached(t, "maven", pom, func(dir string) error {
		if err := os.WriteFile(filepath.Join(dir, "pom.xml"), []byte(pom), 0o644); err != nil {
			return err
		}
		// Two runs of Maven can spoil each other's downloads, since it does not lock its local repository.
		lock := flock.New(filepath.Join(filepath.Dir(dir), "maven.lock"))
		if err := lock.Lock(); err != nil {
			return err
		}
		defer func() { _ = lock.Close() }()
		mvn := harness.Command(t.Context(), "mvn", "--batch-mode", "--quiet", copyDependencies,
			"-DincludeScope=runtime", "-DoutputDirectory=lib")
		mvn.Dir = dir
		mvn.Env = append(os.Environ(), "MAVEN_OPTS="+strings.Join(LightJVM, " ")+" "+os.Getenv("MAVEN_OPTS"))
		return harness.RunCommand(mvn)
	})
	return filepath.Join(dir, "lib", "*")
}

func pomFor(artifacts []string) (string, error) {
	var pom strings.Builder
	pom.WriteString("<project><modelVersion>4.0.0</modelVersion>\n" +
		"<groupId>varve</groupId><artifactId>classpath</artifactId><version>0</version>\n<dependencies>\n")
	for _, artifact := range artifacts {
		parts := strings.Split(artifact, ":")
		if len(parts) != 3 {
			return "", fmt.Errorf("artifact %q is not group:name:version", artifact)
		}
		fmt.Fprintf(&pom,
			"<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>\n",
			parts[0], parts[1], parts[2])
	}
	pom.WriteString("</dependencies></project>\n")
	return pom.String(), nil
}

// Java returns the command that runs a main class on LightJVM, killed when ctx ends.
func Java(ctx context.Context, classpath, mainClass string, args ...string) *exec.Cmd {
	return LightJVM.Command(ctx, classpath, mainClass, args...)
}

// Command returns the command that runs a main class, killed when ctx ends.
func (jvm JVM) Command(ctx context.Context, classpath, mainClass string, args ...string) *exec.Cmd {
	return harness.Command(ctx, "java", slices.Concat([]string(jvm),
		[]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath, mainClass}, args)...)
}

// QuickJVM returns LightJVM with an archive of the classes that one sample run of a program loads. A JVM starts from
// such an archive with much less work, which matters for a program that the tests start a hundred times. The class path
// must hold only jars. The sample run may fail, and a JVM that cannot use the archive does without it.
func QuickJVM(t testing.TB, classpath, mainClass string, sampleArgs ...string) JVM {
	t.Helper()
	const archive = "classes.jsa"
	// The JVM would print its remarks about the archive to standard output, which the tests read.
	quiet := append(slices.Clip(LightJVM), "-Xlog:disable")
	dir := Cached(t, "class-archive", classpath+" "+mainClass, func(dir string) error {
		recording := append(slices.Clip(quiet), "-XX:ArchiveClassesAtExit="+filepath.Join(dir, archive))
		ctx, cancel := context.WithTimeout(t.Context(), awaitTimeout)
		defer cancel()
		_ = recording.Command(ctx, classpath, mainClass, sampleArgs...).Run()
		return ctx.Err()
	})
	return append(quiet, "-XX:SharedArchiveFile="+filepath.Join(dir, archive))
}
