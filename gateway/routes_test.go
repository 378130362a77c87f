package gateway_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestRequestsAboutAPartitionAreForwardedToItsLeader(t *testing.T) {
	t.Parallel()
	b, partitions := startWithRemotePartitions(t, 1)
	conn, remote := b.Dial(), partitions[0]

	offsets := brokertest.Do[*kmsg.ListOffsetsResponse](conn, &kmsg.ListOffsetsRequest{
		Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "idle", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: remote, Timestamp: -1}}},
		},
	})
	must.Equal(t, "the error of ListOffsets", 0, offsets.Topics[0].Partitions[0].ErrorCode)

	epochs := brokertest.Do[*kmsg.OffsetForLeaderEpochResponse](conn, &kmsg.OffsetForLeaderEpochRequest{
		Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "idle", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: remote}}},
		},
	})
	must.Equal(t, "the error of OffsetForLeaderEpoch", 0, epochs.Topics[0].Partitions[0].ErrorCode)

	deleted := brokertest.Do[*kmsg.DeleteRecordsResponse](conn, &kmsg.DeleteRecordsRequest{
		Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "idle", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: remote}}},
		},
	})
	must.Equal(t, "the error of DeleteRecords", 0, deleted.Topics[0].Partitions[0].ErrorCode)

	// A partition that does not exist has no leader, so the next one decides.
	producers := brokertest.Do[*kmsg.DescribeProducersResponse](conn, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "idle", Partitions: []int32{-1, remote}}},
	})
	must.Equal(t, "the error of DescribeProducers", 0, producers.Topics[0].Partitions[1].ErrorCode)
}
