package importer

import (
	"encoding/binary"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/importapi"
)

// kafka21 has the newest version of each API that Kafka 2.1 has and that only reads.
var kafka21 = map[kmsg.Key]int16{
	kmsg.Fetch: 10, kmsg.ListOffsets: 4, kmsg.Metadata: 7, kmsg.OffsetFetch: 5, kmsg.FindCoordinator: 2,
	kmsg.DescribeGroups: 2, kmsg.ListGroups: 2, kmsg.ApiVersions: 2, kmsg.DescribeACLs: 1, kmsg.DescribeConfigs: 2,
	kmsg.DescribeLogDirs: 1,
}

// fakeKafka is a Kafka 2.1 of one node, whose logs a test can change in ways that a real one does only by accident. It
// fails the test on any request that could make a real one write.
type fakeKafka struct {
	t    *testing.T
	addr *net.TCPAddr

	mu     sync.Mutex
	topics map[string]*fakeTopic
	groups map[string][]kmsg.OffsetFetchResponseTopic
	// onRequest is called with the lock held, before a request is answered.
	onRequest func(kmsg.Request)
	// throttled is how many more fetches get an empty answer, as for a client over its quota.
	throttled int
	// unread is how many more fetches get no batches and no error, as from a Varve whose bucket is slow.
	unread int
	// isVarve has it list the import APIs.
	isVarve bool
	// served counts the bytes of batches that fetches have been given.
	served int
}

type fakeTopic struct {
	// own and inherited are its settings.
	own, inherited map[string]string
	logs           []*fakeLog
}

type fakeLog struct {
	start, end int64
	epoch      int32
	batches    []record.Batch
}

// add appends batches at the log's end.
func (l *fakeLog) add(batches ...record.Batch) {
	for _, batch := range batches {
		batch.Assign(l.end, l.epoch)
		l.batches, l.end = append(l.batches, batch), batch.EndOffset()
	}
}

func (l *fakeLog) truncate(end int64) {
	l.end, l.batches = end, slices.DeleteFunc(l.batches, func(b record.Batch) bool { return b.BaseOffset() >= end })
}

// compact removes the records at some offsets, and the batches that this leaves empty.
func (l *fakeLog) compact(offsets ...int64) {
	for i, batch := range l.batches {
		l.batches[i], _ = batch.Filter(func(r record.Record) bool { return !slices.Contains(offsets, r.Offset) })
	}
	l.batches = slices.DeleteFunc(l.batches, func(b record.Batch) bool { return b == nil })
}

func startFakeKafka(t *testing.T) *fakeKafka {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))(t)
	k := &fakeKafka{
		t: t, addr: listener.Addr().(*net.TCPAddr),
		topics: map[string]*fakeTopic{}, groups: map[string][]kmsg.OffsetFetchResponseTopic{},
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			defer conn.Close()
			serving.Go(func() { k.serve(conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return k
}

// change runs edit with the lock held.
func (k *fakeKafka) change(edit func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	edit()
}

// create adds a topic, or replaces it by a new one. It needs the lock once the topic can be read.
func (k *fakeKafka) create(name string, partitions int, own map[string]string) []*fakeLog {
	topic := &fakeTopic{own: own, inherited: map[string]string{"retention.ms": "604800000"}}
	for range partitions {
		topic.logs = append(topic.logs, &fakeLog{})
	}
	k.topics[name] = topic
	return topic.logs
}

func (k *fakeKafka) commit(group, topic string, offset int64, metadata string) {
	partitions := []kmsg.OffsetFetchResponseTopicPartition{{Offset: offset, LeaderEpoch: 7, Metadata: &metadata}}
	k.change(func() { k.groups[group] = []kmsg.OffsetFetchResponseTopic{{Topic: topic, Partitions: partitions}} })
}

func (k *fakeKafka) serve(conn net.Conn) {
	for {
		var size int32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		frame := kbin.Reader{Src: make([]byte, size)}
		if _, err := io.ReadFull(conn, frame.Src); err != nil {
			return
		}
		request := kmsg.RequestForKey(frame.Int16())
		request.SetVersion(frame.Int16())
		out := kbin.AppendInt32(make([]byte, 4), frame.Int32())
		frame.NullableString()
		k.change(func() { out = k.answer(request, frame.Src).AppendTo(out) })
		binary.BigEndian.PutUint32(out, uint32(len(out)-4))
		if _, err := conn.Write(out); err != nil {
			return
		}
	}
}

func (k *fakeKafka) answer(request kmsg.Request, body []byte) kmsg.Response {
	newest, has := kafka21[kmsg.Key(request.Key())]
	if versions, asks := request.ResponseKind().(*kmsg.ApiVersionsResponse); asks {
		if versions.Version > newest {
			return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code}
		}
		for key, newest := range kafka21 {
			versions.ApiKeys = append(versions.ApiKeys,
				kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: newest})
		}
		// A client takes a broker without Produce for one that has not listed its APIs.
		versions.ApiKeys = append(versions.ApiKeys, kmsg.ApiVersionsResponseApiKey{MaxVersion: 7})
		if k.isVarve {
			versions.ApiKeys = append(versions.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: importapi.DescribeKey})
		}
		return versions
	}
	response := request.ResponseKind()
	if !has || request.GetVersion() > newest || request.ReadFrom(body) != nil {
		k.t.Errorf("the source got %s version %d", kmsg.NameForKey(request.Key()), request.GetVersion())
		return response
	}
	if k.onRequest != nil {
		k.onRequest(request)
	}
	switch r := response.(type) {
	case *kmsg.MetadataResponse:
		k.metadata(request.(*kmsg.MetadataRequest), r)
	case *kmsg.ListOffsetsResponse:
		k.listOffsets(request.(*kmsg.ListOffsetsRequest), r)
	case *kmsg.FetchResponse:
		k.fetch(request.(*kmsg.FetchRequest), r)
	case *kmsg.DescribeConfigsResponse:
		k.describeConfigs(request.(*kmsg.DescribeConfigsRequest), r)
	case *kmsg.ListGroupsResponse:
		for name := range k.groups {
			r.Groups = append(r.Groups, kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: "consumer"})
		}
	case *kmsg.FindCoordinatorResponse:
		if key := request.(*kmsg.FindCoordinatorRequest).CoordinatorKey; k.groups[key] == nil {
			k.t.Errorf("a look for the unknown group %q would create __consumer_offsets", key)
		}
		r.NodeID, r.Host, r.Port = 1, k.addr.IP.String(), int32(k.addr.Port)
	case *kmsg.OffsetFetchResponse:
		r.Topics = k.groups[request.(*kmsg.OffsetFetchRequest).Group]
	case *kmsg.DescribeGroupsResponse:
		name := request.(*kmsg.DescribeGroupsRequest).Groups[0]
		r.Groups = []kmsg.DescribeGroupsResponseGroup{{Group: name, State: "Empty"}}
	case *kmsg.DescribeACLsResponse:
		r.ErrorCode = kerr.SecurityDisabled.Code
	case *kmsg.DescribeLogDirsResponse:
		r.Dirs = []kmsg.DescribeLogDirsResponseDir{k.logDir()}
	}
	return response
}

func (k *fakeKafka) metadata(request *kmsg.MetadataRequest, r *kmsg.MetadataResponse) {
	if len(request.Topics) > 0 && request.AllowAutoTopicCreation {
		k.t.Errorf("a request for metadata could create %q", *request.Topics[0].Topic)
	}
	r.ClusterID, r.ControllerID = new("kafka-"+strconv.Itoa(k.addr.Port)), 1
	r.Brokers = []kmsg.MetadataResponseBroker{{NodeID: 1, Host: k.addr.IP.String(), Port: int32(k.addr.Port)}}
	for name, topic := range k.topics {
		described := kmsg.MetadataResponseTopic{Topic: &name, IsInternal: name == "__consumer_offsets"}
		for i, log := range topic.logs {
			described.Partitions = append(described.Partitions, kmsg.MetadataResponseTopicPartition{
				Partition: int32(i), Leader: 1, LeaderEpoch: log.epoch, Replicas: []int32{1}, ISR: []int32{1},
			})
		}
		r.Topics = append(r.Topics, described)
	}
}

func (k *fakeKafka) log(topic string, partition, epoch int32) (log *fakeLog, code int16) {
	if k.topics[topic] == nil || int(partition) >= len(k.topics[topic].logs) {
		return nil, kerr.UnknownTopicOrPartition.Code
	}
	if log = k.topics[topic].logs[partition]; epoch >= 0 && epoch != log.epoch {
		return nil, kerr.FencedLeaderEpoch.Code
	}
	return log, 0
}

func (k *fakeKafka) listOffsets(request *kmsg.ListOffsetsRequest, r *kmsg.ListOffsetsResponse) {
	for _, t := range request.Topics {
		listed := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			log, code := k.log(t.Topic, p.Partition, p.CurrentLeaderEpoch)
			answer := kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			if log != nil {
				answer.Offset = map[int64]int64{-2: log.start, -1: log.end}[p.Timestamp]
			}
			listed.Partitions = append(listed.Partitions, answer)
		}
		r.Topics = append(r.Topics, listed)
	}
}

// fetch cuts its answer at the limit, in the middle of a batch, except that the first batch comes whole.
func (k *fakeKafka) fetch(request *kmsg.FetchRequest, r *kmsg.FetchResponse) {
	if k.throttled > 0 {
		k.throttled--
		r.ThrottleMillis = 1
		return
	}
	room, first := int(request.MaxBytes), true
	if k.unread > 0 {
		k.unread--
		room, first = 0, false
	}
	for _, t := range request.Topics {
		fetched := kmsg.FetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			log, code := k.log(t.Topic, p.Partition, p.CurrentLeaderEpoch)
			answer := kmsg.FetchResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			if log != nil && (p.FetchOffset < log.start || p.FetchOffset > log.end) {
				answer.ErrorCode = kerr.OffsetOutOfRange.Code
			} else if log != nil {
				answer.LogStartOffset, answer.HighWatermark, answer.LastStableOffset = log.start, log.end, log.end
				for _, batch := range log.batches {
					if batch.EndOffset() > p.FetchOffset {
						if first {
							room, first = max(room, len(batch)), false
						}
						sent := batch[:min(room, len(batch))]
						answer.RecordBatches, room = append(answer.RecordBatches, sent...), room-len(sent)
					}
				}
			}
			k.served += len(answer.RecordBatches)
			fetched.Partitions = append(fetched.Partitions, answer)
		}
		r.Topics = append(r.Topics, fetched)
	}
}

func (k *fakeKafka) describeConfigs(request *kmsg.DescribeConfigsRequest, r *kmsg.DescribeConfigsResponse) {
	for _, asked := range request.Resources {
		resource := kmsg.DescribeConfigsResponseResource{
			ResourceType: asked.ResourceType, ResourceName: asked.ResourceName,
		}
		topic := k.topics[asked.ResourceName]
		if topic == nil {
			resource.ErrorCode, topic = kerr.UnknownTopicOrPartition.Code, &fakeTopic{inherited: map[string]string{}}
		}
		all := maps.Clone(topic.inherited)
		maps.Copy(all, topic.own)
		for name, value := range all {
			config := kmsg.DescribeConfigsResponseResourceConfig{
				Name: name, Value: &value, Source: kmsg.ConfigSourceStaticBrokerConfig,
			}
			if _, own := topic.own[name]; own {
				config.Source = kmsg.ConfigSourceDynamicTopicConfig
			}
			resource.Configs = append(resource.Configs, config)
		}
		r.Resources = append(r.Resources, resource)
	}
}

func (k *fakeKafka) logDir() (dir kmsg.DescribeLogDirsResponseDir) {
	for name, topic := range k.topics {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: name}
		for i, log := range topic.logs {
			described.Partitions = append(described.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{
				Partition: int32(i), Size: int64(len(slices.Concat(log.batches...))),
			})
		}
		dir.Topics = append(dir.Topics, described)
	}
	return dir
}
