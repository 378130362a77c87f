//go:build integration

package differential

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

// suite has the cases of every API that Varve offers.
var suite = map[kmsg.Key]func(*cases){
	kmsg.ApiVersions:                apiVersionsCases,
	kmsg.Metadata:                   metadataCases,
	kmsg.DescribeCluster:            describeClusterCases,
	kmsg.DescribeTopicPartitions:    describeTopicPartitionsCases,
	kmsg.DescribeLogDirs:            describeLogDirsCases,
	kmsg.AlterPartitionAssignments:  alterReassignmentsCases,
	kmsg.ListPartitionReassignments: listReassignmentsCases,
	kmsg.DescribeClientQuotas:       describeClientQuotasCases,
	kmsg.AlterClientQuotas:          alterClientQuotasCases,
	kmsg.ElectLeaders:               electLeadersCases,
	kmsg.Produce:                    produceCases,
	kmsg.DeleteRecords:              deleteRecordsCases,
	kmsg.InitProducerID:             initProducerIDCases,
	kmsg.Fetch:                      fetchCases,
	kmsg.ListOffsets:                listOffsetsCases,
	kmsg.OffsetForLeaderEpoch:       offsetForLeaderEpochCases,
	kmsg.CreateTopics:               createTopicsCases,
	kmsg.DeleteTopics:               deleteTopicsCases,
	kmsg.CreatePartitions:           createPartitionsCases,
	kmsg.DescribeConfigs:            describeConfigsCases,
	kmsg.AlterConfigs:               alterConfigsCases,
	kmsg.IncrementalAlterConfigs:    incrementalAlterConfigsCases,
	kmsg.ListConfigResources:        listConfigResourcesCases,
	kmsg.FindCoordinator:            findCoordinatorCases,
	kmsg.JoinGroup:                  joinGroupCases,
	kmsg.SyncGroup:                  syncGroupCases,
	kmsg.Heartbeat:                  heartbeatCases,
	kmsg.LeaveGroup:                 leaveGroupCases,
	kmsg.OffsetCommit:               offsetCommitCases,
	kmsg.OffsetFetch:                offsetFetchCases,
	kmsg.OffsetDelete:               offsetDeleteCases,
	kmsg.ListGroups:                 listGroupsCases,
	kmsg.DescribeGroups:             describeGroupsCases,
	kmsg.DeleteGroups:               deleteGroupsCases,
	kmsg.ConsumerGroupHeartbeat:     consumerHeartbeatCases,
	kmsg.ConsumerGroupDescribe:      consumerDescribeCases,
	kmsg.AddPartitionsToTxn:         addPartitionsCases,
	kmsg.AddOffsetsToTxn:            addOffsetsCases,
	kmsg.TxnOffsetCommit:            txnOffsetCommitCases,
	kmsg.EndTxn:                     endTxnCases,
	kmsg.DescribeProducers:          describeProducersCases,
	kmsg.DescribeTransactions:       describeTransactionsCases,
	kmsg.ListTransactions:           listTransactionsCases,

	kmsg.SASLHandshake:                saslHandshakeCases,
	kmsg.SASLAuthenticate:             saslAuthenticateCases,
	kmsg.DescribeACLs:                 describeACLsCases,
	kmsg.CreateACLs:                   createACLsCases,
	kmsg.DeleteACLs:                   deleteACLsCases,
	kmsg.DescribeUserSCRAMCredentials: describeCredentialsCases,
	kmsg.AlterUserSCRAMCredentials:    alterCredentialsCases,
}

// kafkaProperties take the waiting out of Kafka's coordinators, so that its answers do not depend on how fast a case
// runs.
var kafkaProperties = map[string]string{
	"group.coordinator.append.linger.ms":     "0",
	"group.consumer.assignment.interval.ms":  "0",
	"group.consumer.assignor.offload.enable": "false",

	"transaction.abort.timed.out.transaction.cleanup.interval.ms": "100",
}

// casesAtOnce is how many cases run in parallel, since both brokers spend much time waiting for their disks.
const casesAtOnce = 8

type scenario struct {
	api      kmsg.Key
	name     string
	versions versionRange
	run      func(*script)
	solitary bool
}

func (c *scenario) since(version int16) *scenario { c.versions.min = version; return c }
func (c *scenario) until(version int16) *scenario { c.versions.max = version; return c }

// alone keeps other cases from running at the same time. Kafka verifies transactional writes in groups, and picks the
// error code of a refusal by the version of the group's first request.
func (c *scenario) alone() *scenario { c.solitary = true; return c }

// cases collects the scenarios of one API.
type cases struct {
	api   kmsg.Key
	since int16 // The first version of the cases added from here on.
	all   []*scenario
}

func (c *cases) add(name string, run func(*script)) *scenario {
	added := &scenario{
		api:      c.api,
		name:     c.api.Name() + "/" + name,
		versions: versionRange{c.since, math.MaxInt16},
		run:      run,
	}
	c.all = append(c.all, added)
	return added
}

func allScenarios() []*scenario {
	var all []*scenario
	for _, api := range slices.Sorted(maps.Keys(suite)) {
		c := &cases{api: api}
		suite[api](c)
		denialCases(c)
		all = append(all, c.all...)
	}
	return all
}

func TestVarveAnswersAsKafkaDoes(t *testing.T) {
	varveLogin, kafkaLogin := harness.FreeAddr(t), harness.FreeAddr(t)
	c := comparison{
		listed: readListed(t),
		varve:  discover(t, "Varve", harness.StartDev(t, securedVarve(varveLogin)...).Addr),
		zoned:  startZonedVarve(t),
		kafka:  discover(t, "Kafka", kafka.Start(t, securedKafka(kafkaLogin)).Addr()),
	}
	c.varve.loginAddr, c.varve.password = varveLogin, rights.Password
	c.kafka.loginAddr, c.kafka.password = kafkaLogin, kafkaPassword
	for api := range c.varve.versions {
		if suite[api] == nil {
			t.Errorf("Varve offers %s, which has no cases", api.Name())
		}
	}
	common := commonVersions(c.kafka, c.varve)
	for _, b := range []*broker{c.kafka, c.varve, c.zoned.broker} {
		b.versions = common
		b.prepare(t)
	}

	scenarios := allScenarios()
	var finished atomic.Int64
	var running errgroup.Group
	running.SetLimit(casesAtOnce)
	run := func(i int) {
		t.Run(scenarios[i].name, func(t *testing.T) {
			c.run(t, scenarios[i], i)
			finished.Add(1)
		})
	}
	for i, sc := range scenarios {
		if !sc.solitary {
			running.Go(func() error { run(i); return nil })
		}
	}
	_ = running.Wait() // Failures go to t.
	for i, sc := range scenarios {
		if sc.solitary {
			run(i)
		}
	}
	t.Logf("%d cases, %d runs, %d answers compared", finished.Load(), c.runs.Load(), c.answers.Load())

	// Unused rows are reported only after a whole run, since -run may have left their cases out.
	if finished.Load() == int64(len(scenarios)) {
		c.zoned.requirePointersAndPlans(t)
		for _, l := range c.listed {
			if !l.occurred.Load() {
				t.Errorf("%s lists a difference that does not occur: %s", compatibilityPage, l.row)
			}
		}
	}
}

type comparison struct {
	kafka, varve  *broker
	zoned         *zonedVarve
	listed        []*listed
	runs, answers atomic.Int64
}

// run plays a case at each of its versions, and reports each unlisted difference once, with the versions that show it.
func (c *comparison) run(t *testing.T, sc *scenario, index int) {
	offered, ok := c.varve.versions[sc.api]
	first, last := max(offered.min, sc.versions.min), min(offered.max, sc.versions.max)
	if !ok || first > last {
		t.Fatal("no version of this case is offered by both brokers")
	}
	unlisted := map[string][]int16{}
	for version := first; version <= last; version++ {
		name := fmt.Sprintf("case%dv%d", index, version)
		kafka, varves := play(t, sc, c.kafka, version, name), []*broker{c.varve}
		if version == last || *allVersionsFlag {
			varves = append(varves, c.zoned.broker)
		}
		for _, b := range varves {
			varve := play(t, sc, b, version, name)
			if len(kafka) == 0 || len(kafka) != len(varve) {
				t.Fatalf("v%d: %d answers from Kafka and %d from %s", version, len(kafka), len(varve), b.name)
			}
			for _, line := range c.unlistedDifferences(sc, kafka, varve, b.name) {
				line = strings.ReplaceAll(line, name, "case")
				unlisted[line] = append(unlisted[line], version)
			}
		}
	}
	for _, line := range slices.Sorted(maps.Keys(unlisted)) {
		t.Errorf("%s, in versions %v", line, unlisted[line])
	}
}

// unlistedDifferences compares the answers of one run.
func (c *comparison) unlistedDifferences(sc *scenario, kafka, varve []answer, varveName string) (lines []string) {
	c.runs.Add(1)
	c.answers.Add(int64(len(kafka)))
	for i := range kafka {
		for _, d := range compare(kafka[i].api, kafka[i].body, varve[i].body) {
			if !excused(c.listed, sc.name, d) {
				lines = append(lines,
					fmt.Sprintf("answer %d, %s: Kafka %.100s, %s %.100s", i+1, d.path, d.kafka, varveName, d.varve))
			}
		}
	}
	return lines
}

func play(t *testing.T, sc *scenario, b *broker, version int16, name string) []answer {
	s := newScript(t, b, sc.api, version, name)
	defer s.close()
	// A case may panic by indexing into an unexpected answer. That should fail this case and no other.
	defer func() {
		if cause := recover(); cause != nil {
			s.fatalf("%v, after %v", cause, s.answers)
		}
	}()
	sc.run(s)
	return s.answers
}
