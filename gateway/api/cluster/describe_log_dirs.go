package cluster

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// logDirName stands for the bucket, whose address clients have no need to know.
const logDirName = "bucket"

// authorizeDescribeLogDirs, unlike Kafka, also leaves out the topics that the client may not describe.
func authorizeDescribeLogDirs(acl *auth.Checker, req *kmsg.DescribeLogDirsRequest) api.Decision {
	if denial := acl.RequireOnCluster(access.Describe); denial != nil {
		return api.RefuseIf(req, denial)
	}
	visible := func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return acl.Sees(t.Topic) }
	return api.EditResponse(func(resp *kmsg.DescribeLogDirsResponse) {
		for i := range resp.Dirs {
			api.Filter(&resp.Dirs[i].Topics, visible)
		}
	})
}

// describeLogDirs lists the partitions that the node leads. A partition is stored once, so no other replica lists it.
func (h *Handlers) describeLogDirs(
	ctx context.Context, c *api.Call, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse,
) {
	dir := kmsg.NewDescribeLogDirsResponseDir()
	topics, err := h.storedSizes(ctx, c, req)
	dir.Dir, dir.Topics = logDirName, topics
	dir.ErrorCode, _ = api.AdminOutcome(err)

	resp.Dirs = append(resp.Dirs, dir)
}

func (h *Handlers) storedSizes(
	ctx context.Context, c *api.Call, req *kmsg.DescribeLogDirsRequest,
) ([]kmsg.DescribeLogDirsResponseDirTopic, error) {
	share, err := h.Brokers.Share(ctx, c, req)
	if err != nil || share.Empty() {
		return nil, err
	}
	chosen := chosenPartitions(share, req.Topics)
	var ids []int64
	for _, partitions := range chosen {
		for _, p := range partitions {
			ids = append(ids, p.ID)
		}
	}
	statistics, err := h.Statistics.ReadPartitions(ctx, ids, true)
	if err != nil {
		return nil, err
	}
	var topics []kmsg.DescribeLogDirsResponseDirTopic
	for _, t := range share.View.Topics() {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		for _, p := range chosen[t.Name] {
			size := statistics[p.ID].BucketBytes + statistics[p.ID].HotBytes
			described.Partitions = append(described.Partitions,
				kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Index, Size: size})
		}
		if len(described.Partitions) > 0 {
			topics = append(topics, described)
		}
	}
	return topics, nil
}

// chosenPartitions returns, by topic name, the partitions that are asked for and in the share. A null list means all.
func chosenPartitions(share brokers.Share, asked []kmsg.DescribeLogDirsRequestTopic) map[string][]model.Partition {
	wanted := map[model.TopicPartition]bool{}
	for _, t := range asked {
		for _, index := range t.Partitions {
			wanted[model.TopicPartition{Topic: t.Topic, Partition: index}] = true
		}
	}
	chosen := map[string][]model.Partition{}
	for _, t := range share.View.Topics() {
		for _, p := range t.Partitions {
			at := model.TopicPartition{Topic: t.Name, Partition: p.Index}
			if share.Covers(share.View.Broker(p.Leader)) && (asked == nil || wanted[at]) {
				chosen[t.Name] = append(chosen[t.Name], p)
			}
		}
	}
	return chosen
}
