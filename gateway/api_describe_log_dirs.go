package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/model"
)

// logDirName stands for the bucket, whose address clients have no need to know.
const logDirName = "bucket"

// describeLogDirsAPI lists the partitions that the asked node leads. A partition is
// stored once, so its other replicas do not list it.
func describeLogDirsAPI() *api { return newAPI(kmsg.DescribeLogDirs, 5, (*Server).describeLogDirs) }

func (s *Server) describeLogDirs(
	ctx context.Context, c *call, req *kmsg.DescribeLogDirsRequest,
) (*kmsg.DescribeLogDirsResponse, error) {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	dir := kmsg.NewDescribeLogDirsResponseDir()
	topics, err := s.storedSizes(ctx, c, req)
	dir.Dir, dir.Topics = logDirName, topics
	dir.ErrorCode, _ = adminOutcome(err)

	resp := kmsg.NewPtrDescribeLogDirsResponse()
	resp.Dirs = append(resp.Dirs, dir)
	return resp, nil
}

func (s *Server) storedSizes(
	ctx context.Context, c *call, req *kmsg.DescribeLogDirsRequest,
) ([]kmsg.DescribeLogDirsResponseDirTopic, error) {
	part, err := s.partToList(ctx, c, req)
	if err != nil || part.empty() {
		return nil, err
	}
	chosen := chosenPartitions(part, req.Topics)
	var ids []int64
	for _, partitions := range chosen {
		for _, p := range partitions {
			ids = append(ids, p.ID)
		}
	}
	sizes, err := s.member.Session().Statistics.PartitionSizes(ctx, ids)
	if err != nil {
		return nil, err
	}
	var topics []kmsg.DescribeLogDirsResponseDirTopic
	for _, t := range part.view.Topics() {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		for _, p := range chosen[t.Name] {
			described.Partitions = append(described.Partitions,
				kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Index, Size: sizes[p.ID]})
		}
		if len(described.Partitions) > 0 {
			topics = append(topics, described)
		}
	}
	return topics, nil
}

// chosenPartitions returns, by topic name, the partitions that are asked for
// and are in the part. A null list asks for all.
func chosenPartitions(part listPart, asked []kmsg.DescribeLogDirsRequestTopic) map[string][]model.Partition {
	type topicPartition struct {
		topic string
		index int32
	}
	wanted := map[topicPartition]bool{}
	for _, t := range asked {
		for _, index := range t.Partitions {
			wanted[topicPartition{t.Topic, index}] = true
		}
	}
	chosen := map[string][]model.Partition{}
	for _, t := range part.view.Topics() {
		for _, p := range t.Partitions {
			if part.covers(part.view.Broker(p.Leader)) && (asked == nil || wanted[topicPartition{t.Name, p.Index}]) {
				chosen[t.Name] = append(chosen[t.Name], p)
			}
		}
	}
	return chosen
}
