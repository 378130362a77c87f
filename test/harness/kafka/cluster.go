package kafka

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// Cluster is Apache Kafka on several KRaft nodes, each both broker and controller.
type Cluster struct {
	Nodes []Node
}

// Node is one Kafka process.
type Node struct {
	*harness.Process
	Addr    string
	DataDir string
}

// StartCluster starts nodes with Kafka's defaults, except that every node holds a replica, and that a write needs two
// of them if there are two. Entries of props replace or add to that.
func StartCluster(t testing.TB, nodes int, jvm JVM, props map[string]string) *Cluster {
	t.Helper()
	classpath := Classpath(t, Broker, Logger)
	var controllers, voters []string
	for id := range nodes {
		controllers = append(controllers, harness.FreeAddr(t))
		voters = append(voters, fmt.Sprintf("%d@%s", id+1, controllers[id]))
	}
	c, clusterID := &Cluster{}, newClusterID()
	for id := range nodes {
		dir := t.TempDir()
		node := Node{Addr: harness.FreeAddr(t), DataDir: filepath.Join(dir, "data")}
		all := map[string]string{
			"process.roles":                    "broker,controller",
			"node.id":                          strconv.Itoa(id + 1),
			"listeners":                        "PLAINTEXT://$ADDR,CONTROLLER://$CONTROLLER",
			"advertised.listeners":             "PLAINTEXT://$ADDR",
			"controller.listener.names":        "CONTROLLER",
			"controller.quorum.voters":         strings.Join(voters, ","),
			"log.dirs":                         node.DataDir,
			"default.replication.factor":       strconv.Itoa(nodes),
			"offsets.topic.replication.factor": strconv.Itoa(nodes),
			"min.insync.replicas":              strconv.Itoa(min(nodes, 2)),
		}
		maps.Copy(all, props)
		config := filepath.Join(dir, "server.properties")
		if err := os.WriteFile(config, formatProperties(all, node.Addr, controllers[id]), 0o600); err != nil {
			t.Fatal(err)
		}
		formatStorage(t, classpath, clusterID, config)
		cmd := jvm.Command(t.Context(), classpath, "kafka.Kafka", config)
		node.Process = harness.NewProcess(t, "Kafka at "+node.Addr, cmd.Path, cmd.Args[1:]...)
		node.Launch()
		c.Nodes = append(c.Nodes, node)
	}
	for _, node := range c.Nodes {
		if err := awaitBrokers(t.Context(), node.Addr, nodes); err != nil {
			t.Fatalf("start Kafka: %v", err)
		}
	}
	return c
}

// Seeds returns the address of every node.
func (c *Cluster) Seeds() (addrs []string) {
	for _, node := range c.Nodes {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// newClusterID returns 16 bytes in base64: 21 free characters and one with its low bits clear.
func newClusterID() string { return rand.Text()[:21] + "A" }

func formatStorage(t testing.TB, classpath, clusterID, config string) {
	t.Helper()
	format := Java(t.Context(), classpath, "kafka.tools.StorageTool", "format", "--cluster-id", clusterID,
		"--config", config)
	if err := harness.RunCommand(format); err != nil {
		t.Fatal(err)
	}
}
