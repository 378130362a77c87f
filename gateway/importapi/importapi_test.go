package importapi_test

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/gateway/wire"
)

// The bytes are a format: a field that is added or moved needs a new version.
func TestRequestsKeepTheirEncoding(t *testing.T) {
	const topic, id = "0001" + "74", "01" + "000000000000000000000000000000"
	const one, one64 = "00000001", "0000000000000001"
	for _, c := range []struct {
		req      kmsg.Request
		bytes    string
		elements int
	}{
		{&importapi.BeginRequest{Topics: []importapi.BeginTopic{{
			Topic: "t", Source: importapi.Source{ClusterID: "c", TopicID: [16]byte{1}}, Partitions: 2,
			ReplicationFactor: 3, LeaderEpoch: -1, Configs: []importapi.Config{{Name: "a", Value: "b"}},
		}}}, one + topic + "000163" + id + "00000002" + "0003" + "ffffffff" + one + "000161" + "000162", 2},
		{&importapi.DescribeRequest{Topics: []string{"t"}}, one + topic, 1},
		{&importapi.AppendRequest{Topics: []importapi.AppendTopic{{
			TopicID:    [16]byte{1},
			Partitions: []importapi.AppendPartition{{Partition: 1, End: 1, LogStart: -1, Batches: []byte{9}}},
		}}}, one + id + one + one + "0000000000000000" + one64 + "ffffffffffffffff" + one + "09", 2},
		{&importapi.StopRequest{Topics: []importapi.StopTopic{
			{Topic: "t", TopicID: [16]byte{1}, Stops: []importapi.Stop{{Partition: 1, Reason: "r"}}},
		}}, one + topic + id + one + one + "000172", 2},
		{&importapi.PromoteRequest{Topics: []importapi.PromoteTopic{
			{Topic: "t", TopicID: [16]byte{1}, Ends: []int64{1, 1}},
		}}, one + topic + id + "00000002" + one64 + one64, 3},
	} {
		name, body := importapi.Keys[c.req.Key()], c.req.AppendTo(nil)
		must.Equal(t, name, c.bytes, hex.EncodeToString(body))
		read := importapi.NewRequest(c.req.Key())
		must.Succeed(t, read.ReadFrom(body))
		if !reflect.DeepEqual(c.req, read) {
			t.Errorf("%s is read as %+v", name, read)
		}
		must.Equal(t, name+"'s elements", c.elements, must.Get(wire.CountElements(read, body, wire.MaxElements))(t))
		for size := range body {
			if read.ReadFrom(body[:size]) == nil {
				t.Errorf("the first %d bytes of %s were read as all of it", size, name)
			}
		}
	}
}
