package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/base/record"
)

const (
	// unlimited stands for a limit that a topic does not have.
	unlimited = math.MaxInt64
	// kafkaRetention is Kafka's default, which is assumed of a topic whose settings the user may not read.
	kafkaRetention = 7 * 24 * time.Hour
)

// topicRules are the settings by which a topic refuses records or expires them. Times are in milliseconds.
type topicRules struct {
	// retention and retentionBytes are unlimited unless cleanup.policy has delete.
	retention, retentionBytes int64
	maxBehind, maxAhead       int64
	maxBatchBytes             int64
	needsKeys                 bool
	// replacesTimes means that the topic uses LogAppendTime, and so ignores a record's own timestamp.
	replacesTimes bool
	// hidden means that no ACL lets this user read the settings.
	hidden bool
}

// rules asks for a topic's effective settings, since a default differs from cluster to cluster.
func (c *Client) rules(ctx context.Context, topic string) (topicRules, error) {
	settings, err := c.settings(ctx, topic)
	hidden := errors.Is(err, kerr.TopicAuthorizationFailed)
	if err != nil && !hidden {
		return topicRules{}, failure("read the settings of", topic, err)
	}
	values := map[string]string{}
	for _, s := range settings {
		values[s.Name] = s.Value
	}
	limit := func(name string) int64 {
		if n, err := strconv.ParseInt(values[name], 10, 64); err == nil && n >= 0 {
			return n
		}
		return unlimited
	}
	policy := strings.Fields(strings.ReplaceAll(values["cleanup.policy"], ",", " "))
	rules := topicRules{
		retention:      unlimited,
		retentionBytes: unlimited,
		maxBehind:      limit("message.timestamp.before.max.ms"),
		maxAhead:       limit("message.timestamp.after.max.ms"),
		maxBatchBytes:  limit("max.message.bytes"),
		needsKeys:      slices.Contains(policy, "compact"),
		replacesTimes:  values["message.timestamp.type"] == "LogAppendTime",
		hidden:         hidden,
	}
	if slices.Contains(policy, "delete") {
		rules.retention, rules.retentionBytes = limit("retention.ms"), limit("retention.bytes")
	}
	return rules, nil
}

// longestAge is the age past which a record is not sent, because retention would delete it at once.
func (r topicRules) longestAge() int64 {
	if r.hidden {
		return kafkaRetention.Milliseconds()
	}
	return r.retention
}

// target is the topic that a producer writes to. It checks each record before it is sent, so that a refusal can name
// the record and the cure.
type target struct {
	topicRules
	options    ProduceOptions
	partitions int
	// now gives the time from which the ages of records are counted.
	now func() time.Time
}

// findTarget reads the topic's partitions and settings, and fails if the options already show that it will not do.
func (c *Client) findTarget(ctx context.Context, options ProduceOptions) (*target, error) {
	if p := options.Partition; p != nil && (!options.Grow || *p < 0 || *p >= maxPartitions) {
		if _, err := c.partitions(ctx, options.Topic, *p); err != nil {
			return nil, err
		}
	}
	partitions, err := c.partitions(ctx, options.Topic)
	if err != nil {
		return nil, err
	}
	t := &target{options: options, partitions: len(partitions), now: time.Now}
	if t.topicRules, err = c.rules(ctx, options.Topic); err != nil {
		return nil, err
	}
	if !options.Repartition {
		err = t.checkPartition(int32(options.SourcePartitions - 1))
	}
	if err == nil && options.Summary != nil {
		// A record that is young enough at the start must not stop the load by ageing during it.
		began := time.Now()
		t.now = func() time.Time { return began }
		err = options.Summary.check(t)
	}
	return t, failure("produce to", options.Topic, err)
}

// check returns why the topic would refuse r or expire it at once.
func (t *target) check(r outgoing) error {
	err := cmp.Or(t.checkPartition(r.Partition), t.checkTime(r.Timestamp))
	if err == nil && t.needsKeys && r.Key == nil {
		err = errors.New("the record has no key, which a compacted topic needs")
	}
	if err == nil && int64(record.HeaderSize+r.size) > t.maxBatchBytes {
		if size := t.encodedSize(r); size > t.maxBatchBytes {
			err = tooLarge(size)
		}
	}
	if err != nil {
		return fmt.Errorf("%v: %w", r.Place, err)
	}
	return nil
}

// checkPartition refuses a partition that the topic lacks. Putting its records into another one would be wrong, because
// a key may have records in both, and its old value could then come last.
func (t *target) checkPartition(partition int32) error {
	if int(partition) < t.partitions || t.options.Grow {
		return nil
	}
	return fmt.Errorf("the source has a partition %d, and the topic has only %s; add more with "+
		"'varve topic alter %s --partitions %d', or pass --repartition to place records by their keys",
		partition, english.Plural(t.partitions, "partition", ""), t.options.Topic, partition+1)
}

func (t *target) checkTime(timestamp int64) error {
	if t.replacesTimes || timestamp < 0 {
		return nil
	}
	var problem string
	switch age := t.now().UnixMilli() - timestamp; {
	case age > t.longestAge() && t.hidden:
		problem = fmt.Sprintf("is older than many topics keep records, and no ACL lets this user read the topic's "+
			"retention; allow that with 'varve acl add USER --operation describe-configs --topic %s'", t.options.Topic)
	case age > t.retention:
		problem = fmt.Sprintf("is older than the topic's retention of %s, so the record would be deleted at once; "+
			"keep it with %s", lengthOf(t.retention), t.cure("retention.ms=-1"))
	case age > t.maxBehind:
		problem = fmt.Sprintf("is more than %s old, which the topic's message.timestamp.before.max.ms forbids; "+
			"raise that with 'varve topic alter'", lengthOf(t.maxBehind))
	case -age > t.maxAhead && timestamp-time.Now().UnixMilli() > t.maxAhead:
		// The second test is needed because t.now stands still during a load that has a Summary.
		problem = fmt.Sprintf("is more than %s ahead, which the topic's message.timestamp.after.max.ms forbids; "+
			"check its time zone, or raise that with 'varve topic alter'", lengthOf(t.maxAhead))
	default:
		return nil
	}
	return fmt.Errorf("the timestamp %s %s", time.UnixMilli(timestamp).UTC().Format(time.RFC3339), problem)
}

// losesTime reports whether the topic will put the present in place of a timestamp from the past.
func (t *target) losesTime(r outgoing) bool {
	return t.replacesTimes && r.Timestamp >= 0 && time.Since(time.UnixMilli(r.Timestamp)) > time.Minute
}

// encodedSize returns the size of a batch of the records after compression, or 0 if they make no batch.
func (t *target) encodedSize(records ...outgoing) int64 {
	batch, _ := record.Build(t.options.Codec, record.Anonymous(), entriesOf(records)...)
	return int64(len(batch))
}

func entriesOf(records []outgoing) []record.Entry {
	entries := make([]record.Entry, len(records))
	for i, r := range records {
		entries[i] = r.Entry
	}
	return entries
}

func tooLarge(size int64) error {
	return fmt.Errorf("the record makes a batch of %d bytes, more than the topic takes; "+
		"raise its max.message.bytes with 'varve topic alter'", size)
}

// overflow returns the message for a load that is larger than the topic keeps.
func (t *target) overflow() string {
	return fmt.Sprintf("the records are more than the %s that the topic keeps in a partition, "+
		"so the first of them are deleted at once; keep them with %s",
		humanize.IBytes(uint64(t.retentionBytes)), t.cure("retention.bytes=-1"))
}

func (t *target) cure(setting string) string {
	return fmt.Sprintf("'varve topic alter %s --config %s'", t.options.Topic, setting)
}

func lengthOf(ms int64) quantity.Duration {
	return quantity.Duration(time.Duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond)
}
