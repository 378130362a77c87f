package harness

import "github.com/twmb/franz-go/pkg/kadm"

// ReplaceBrokers kills all brokers at once, and starts them again on empty disks.
func (c *Cluster) ReplaceBrokers() {
	c.t.Helper()
	for _, broker := range c.Brokers {
		broker.Kill()
	}
	for _, broker := range c.Brokers {
		broker.Launch()
	}
	for _, broker := range c.Brokers {
		broker.WaitReady()
	}
}

const compactedEndsSQL = `
SELECT coalesce(sum(p.clean_end), 0)::bigint
  FROM partitions p JOIN topics t ON t.id = p.topic_id
 WHERE t.name = $1
   AND EXISTS (SELECT FROM segments s WHERE s.partition_id = p.id AND s.generation > 0)`

// AwaitCompacted waits until key compaction has rewritten a topic in the bucket, up to its present end.
func (c *Cluster) AwaitCompacted(topic string) {
	c.t.Helper()
	admin := kadm.NewClient(c.Brokers[0].Client())
	var total int64
	Eventually(c.t, "the end offsets of "+topic, func() bool {
		ends, err := admin.ListEndOffsets(Context(c.t), topic)
		total = 0
		ends.Each(func(end kadm.ListedOffset) { total += end.Offset })
		return err == nil && ends.Error() == nil && total > 0
	})
	Eventually(c.t, "the compaction of "+topic, func() bool { return c.QueryInt(compactedEndsSQL, topic) >= total })
}
