//go:build integration

package differential

import (
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type versionRange struct{ min, max int16 }

// broker is one of the two servers under comparison.
type broker struct {
	name, addr string
	// loginAddr is the listener that asks for SASL. Every principal has the same password.
	loginAddr, password string
	versions            map[kmsg.Key]versionRange
	node                int32
	clusterID           string
	// receiverNode is 0, unless the requests go to a broker that leads nothing. Then it is the id of that broker.
	receiverNode int32

	// sample has two partitions and is never changed. Partition 0 holds sampleBatches, and partition 1 is empty.
	sample topic

	// marker is an empty topic. settle keeps a counter in one of its settings.
	marker struct {
		sync.Mutex
		topic topic
		count int
	}
}

// discover asks a broker which versions it offers.
func discover(t *testing.T, name, addr string) *broker {
	b := &broker{name: name, addr: addr, versions: map[kmsg.Key]versionRange{}}
	s := newScript(t, b, kmsg.ApiVersions, 0, "")
	defer s.close()
	for _, key := range s.must(kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse).ApiKeys {
		b.versions[kmsg.Key(key.ApiKey)] = versionRange{key.MinVersion, key.MaxVersion}
	}
	return b
}

func commonVersions(a, b *broker) map[kmsg.Key]versionRange {
	common := map[kmsg.Key]versionRange{}
	for api, x := range a.versions {
		if y, ok := b.versions[api]; ok {
			common[api] = versionRange{max(x.min, y.min), min(x.max, y.max)}
		}
	}
	return common
}

// chore returns a script for preparations that belong to no case.
func (b *broker) chore(t *testing.T, name string) *script {
	return newScript(t, b, kmsg.ApiVersions, 0, name)
}

// prepare learns the broker's ids and creates what the cases share.
func (b *broker) prepare(t *testing.T) {
	s := b.chore(t, "sample")
	defer s.close()
	cluster := s.must(metadata()).(*kmsg.MetadataResponse)
	b.node, b.clusterID = cluster.Brokers[0].NodeID, *cluster.ClusterID

	b.marker.topic = s.createTopic("marker", 1)
	b.sample = s.createTopic(s.name, 2)
	for _, batch := range sampleBatches() {
		s.must(produce(b.sample, batch.bytes()))
	}
	s.createPrincipals()
	// Kafka creates and loads its internal topics, and reserves producer ids, on first use.
	s.awaitSuccess(findCoordinator(s.name))
	s.awaitSuccess(offsetFetch(s.name, b.sample, 0))
	s.awaitSuccess(findTransactionCoordinator(s.name))
	s.awaitSuccess(initTransactor(s.name))
}

// settle returns once the broker shows every metadata change that has been acknowledged. Kafka's controller answers
// before its broker has heard, but changes arrive in order, so it is enough to make one more and see it arrive.
func (b *broker) settle(t *testing.T) {
	s := b.chore(t, "")
	defer s.close()
	const setting = "flush.ms"
	mark := func() int {
		b.marker.Lock()
		defer b.marker.Unlock()
		b.marker.count++
		s.must(editConfigs(b.marker.topic.name, set(setting, strconv.Itoa(b.marker.count))))
		return b.marker.count
	}()
	s.unsettled = false
	s.await("a metadata change to arrive", func() bool {
		resp := s.try(describeConfigs(b.marker.topic.name, setting)).(*kmsg.DescribeConfigsResponse)
		configs := resp.Resources[0].Configs
		if len(configs) == 0 || configs[0].Source != kmsg.ConfigSourceDynamicTopicConfig {
			return false
		}
		seen, err := strconv.Atoi(*configs[0].Value)
		return err == nil && seen >= mark
	})
}

// topic holds both a topic's name and its id, since a request uses one or the other, depending on its version.
type topic struct {
	name string
	id   [16]byte
}

func (s *script) sample() topic { return s.broker.sample }

func (s *script) missingTopic() topic { return topic{s.name + "-missing", [16]byte{0: 7, 15: 7}} }

// topic creates the run's own topic, with one partition and "name=value" settings.
func (s *script) topic(settings ...string) topic { return s.createTopic(s.name, 1, settings...) }

func (s *script) createTopic(name string, partitions int32, settings ...string) topic {
	resp := s.must(createTopics(newTopic(name, partitions, settings...))).(*kmsg.CreateTopicsResponse)
	created := topic{name, resp.Topics[0].TopicID}
	s.unsettled = false // Waiting for the leaders waits for the topic too.
	for partition := range partitions {
		req := listOffsets(created, latest)
		req.Topics[0].Partitions[0].Partition = partition
		chore := s.broker.chore(s.t, "")
		chore.awaitSuccess(req)
		chore.close()
	}
	return created
}

// leaderEpoch returns the epoch of a topic's partition 0.
func (s *script) leaderEpoch(t topic) int32 {
	for _, p := range s.must(metadata(t.name)).(*kmsg.MetadataResponse).Topics[0].Partitions {
		if p.Partition == 0 {
			return p.LeaderEpoch
		}
	}
	s.fatalf("topic %s has no partition 0", t.name)
	return -1
}
