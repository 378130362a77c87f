package integration

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// frame returns a request with no client id, whose length field says size, or the truth if that is 0.
func frame(size int32, key kmsg.Key, version int16, body ...byte) []byte {
	if size == 0 {
		size = int32(10 + len(body))
	}
	header, _ := binary.Append(nil, binary.BigEndian, struct {
		Size          int32
		Key, Version  int16
		CorrelationID int32
		ClientID      int16
	}{size, key.Int16(), version, 1, -1})
	return append(header, body...)
}

func TestApiVersions(t *testing.T) {
	t.Parallel()
	conn := brokertest.Start(t).Dial()
	conn.Send(&kmsg.ApiVersionsRequest{Version: 99})
	resp, err := conn.Receive(&kmsg.ApiVersionsRequest{})
	if err != nil {
		t.Fatal(err)
	}
	refusal := resp.(*kmsg.ApiVersionsResponse)
	expectCode(t, "a version from the future", refusal.ErrorCode, kerr.UnsupportedVersion)
	for version := range refusal.ApiKeys[0].MaxVersion + 1 {
		req := kmsg.NewPtrApiVersionsRequest()
		req.Version, req.ClientSoftwareName, req.ClientSoftwareVersion = version, "test", "1.0"
		keys := brokertest.Do[*kmsg.ApiVersionsResponse](conn, req).ApiKeys
		if len(keys) == 0 || slices.ContainsFunc(keys, func(k kmsg.ApiVersionsResponseApiKey) bool {
			return k.MinVersion != 0 || k.MaxVersion > kmsg.RequestForKey(k.ApiKey).MaxVersion()
		}) {
			t.Errorf("version %d advertises %+v", version, keys)
		}
	}
}

func TestBadFrameClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "bystander", 1)
	for name, sent := range map[string][]byte{
		"negative length":     frame(-1, kmsg.Metadata, 1),
		"shorter than header": frame(4, kmsg.Metadata, 1),
		"oversized":           frame(1<<30, kmsg.Produce, 9),
		"unknown key":         frame(0, 9999, 0),
		"unknown version":     frame(0, kmsg.Fetch, 99),
		"negative version":    frame(0, kmsg.Fetch, -1),
		"no body":             frame(0, kmsg.Produce, 7),
		"array past the end":  frame(0, kmsg.Metadata, 1, 0x7f, 0xff, 0xff, 0xff),
		"tags past the end":   frame(0, kmsg.Metadata, 12, 0xff, 0xff, 0xff, 0xff, 0x0f),
		"string too long":     frame(0, kmsg.DescribeGroups, 5, describeGroupOf(math.MaxInt16+1)...),
		"a web browser":       []byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			conn := b.Dial()
			if _, err := conn.Write(sent); err != nil {
				t.Fatal(err)
			}
			expectClosed(t, conn)
		})
	}

	// A frame's length with no bytes behind it must take nothing from the memory pool that large requests share.
	for range 4 {
		if _, err := b.Dial().Write(frame(90<<20, kmsg.Produce, 9)); err != nil {
			t.Fatal(err)
		}
	}
	tp.store(recordtest.Values(string(make([]byte, 900_000))))

	conn := b.Dial()
	conn.Send(&surplus{metadataRequest(12, false)})
	if resp, err := conn.Receive(metadataRequest(12, false)); err != nil ||
		len(resp.(*kmsg.MetadataResponse).Topics) != 1 {
		t.Errorf("a request with bytes after its end gave %v, %v", resp, err)
	}
}

// describeGroupOf returns a flexible request for a group with an id of that length.
func describeGroupOf(length int) []byte {
	const noTags, oneItem, noOperations = 0, 2, 0
	start := binary.AppendUvarint([]byte{noTags, oneItem}, uint64(length+1))
	return append(append(start, make([]byte, length)...), noOperations, noTags)
}

func TestLongestStringIsRepeatedInTheAnswer(t *testing.T) {
	t.Parallel()
	conn := brokertest.Start(t).Dial()
	id := string(make([]byte, math.MaxInt16))
	describe := &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{id}}
	answer := brokertest.Do[*kmsg.DescribeGroupsResponse](conn, describe).Groups[0]
	expectCode(t, "the longest id", answer.ErrorCode, kerr.InvalidGroupID)
	if answer.Group != id {
		t.Errorf("the answer names a group of %d bytes", len(answer.Group))
	}
}

// surplus is a request with extra bytes at its end, as librdkafka 2.14 sends it.
type surplus struct{ *kmsg.MetadataRequest }

func (s *surplus) AppendTo(dst []byte) []byte {
	return append(s.MetadataRequest.AppendTo(dst), 0, 0, 0)
}

func TestMetadata(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "known", 1)
	ask := func(req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
		return brokertest.Do[*kmsg.MetadataResponse](tp.conn, req)
	}
	for version := range int16(14) {
		all := ask(metadataRequest(version, true))
		self, p := all.Brokers[0], all.Topics[0].Partitions[0]
		if len(all.Topics) != 1 || fmt.Sprintf("%s:%d", self.Host, self.Port) != b.Addr || p.Leader != self.NodeID ||
			!slices.Contains(p.ISR, p.Leader) || !slices.Contains(p.Replicas, p.Leader) ||
			version >= 1 &&
				all.ControllerID != self.NodeID || version >= 2 && all.ClusterID == nil ||
			version >= 10 && all.Topics[0].TopicID != tp.id {
			t.Fatalf("version %d: %+v", version, all)
		}
		none := ask(&kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}})
		if (len(none.Topics) == 0) != (version > 0) {
			t.Errorf("version %d gave %d topics for an empty list", version, len(none.Topics))
		}
	}
	expectCode(t, "no leave to create", ask(metadataRequest(4, false, "new")).Topics[0].ErrorCode,
		kerr.UnknownTopicOrPartition)
	expectCode(t, "an illegal name", ask(metadataRequest(4, true, "a/b\x00")).Topics[0].ErrorCode,
		kerr.InvalidTopicException)
	requests := []*kmsg.MetadataRequest{
		metadataRequest(3, false, "by-an-old-client"), metadataRequest(12, true, "on-request"),
	}
	for _, req := range requests {
		if created := ask(req).Topics[0]; created.ErrorCode != 0 || created.Partitions[0].Leader < 0 {
			t.Errorf("version %d: %+v", req.Version, created)
		}
	}
	byID := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: [16]byte{1}}}}
	expectCode(t, "an unknown id", ask(byID).Topics[0].ErrorCode, kerr.UnknownTopicID)

	tp = tp.on(b.Start(func(c *broker.Config) { c.Gateway.AutoCreateTopics = false }))
	answers := ask(metadataRequest(12, true, "new", "on-request")).Topics
	expectCode(t, "a broker that does not create", answers[0].ErrorCode, kerr.UnknownTopicOrPartition)
	expectCode(t, "a topic made through another broker", answers[1].ErrorCode, nil)
}

func TestOneAddressForwardsToTheLeader(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t, func(c *broker.Config) { c.Advertise = []string{"localhost:9092"} })
	leader := c.Start()
	tp := createTopic(t, leader, "forwarded", 1)
	other := c.Start()
	tp = tp.on(other)

	silent := tp.produceRequest(usualProduce, recordtest.Values("no answer"))
	silent.Acks = 0
	tp.conn.Send(silent)
	large := string(make([]byte, 900_000))
	if offset := tp.store(recordtest.Values(large)); offset != 1 || tp.offsetAt(7, 0, -1).Offset != 2 {
		t.Errorf("a forwarded batch got offset %d", offset)
	}
	tp.expect("no answer", large)
	brokers := brokertest.Do[*kmsg.MetadataResponse](tp.conn, metadataRequest(12, false)).Brokers
	if len(brokers) != 2 || brokers[0].Host == brokers[1].Host {
		t.Errorf("brokers at one address must spell it differently: %+v", brokers)
	}
	const commitsSQL = `
SELECT greatest(s.commit_number, (SELECT max(commit_number) FROM journal WHERE session = s.id))
  FROM sessions s WHERE node_id = 2`
	if commits := c.Int(commitsSQL); commits != 0 {
		t.Errorf("the broker that forwards made %d commits", commits)
	}

	// A produce request with acks=0 has no answer, so the broker can report an error only by closing the connection.
	leader.Crash()
	expectClosed(t, tp.conn)
	tp.on(other).served(1).expect("no answer", large)
}

func TestBrokerWithItsOwnAddressNamesTheLeader(t *testing.T) {
	t.Parallel()
	leader := brokertest.Start(t)
	tp := createTopic(t, leader, "elsewhere", 1).on(leader.Start())
	resp := brokertest.Do[*kmsg.ProduceResponse](tp.conn, tp.produceRequest(10, recordtest.Values("a")))
	answer := resp.Topics[0].Partitions[0]
	expectCode(t, "produce", answer.ErrorCode, kerr.NotLeaderForPartition)
	if len(resp.Brokers) != 1 || answer.CurrentLeader.LeaderID != 1 ||
		fmt.Sprintf("%s:%d", resp.Brokers[0].Host, resp.Brokers[0].Port) != leader.Addr {
		t.Errorf("the hint is %+v, %+v", answer.CurrentLeader, resp.Brokers)
	}
}
