package client

import (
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
	"github.com/segmentio/kafka-go"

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
	// replacesTimes is LogAppendTime, under which a record's own timestamp counts for nothing.
	replacesTimes bool
	// hidden means that ACLs keep the settings from this user.
	hidden bool
}

// rules asks for a topic's effective settings, since a default differs from cluster to cluster.
func (c *Client) rules(ctx context.Context, topic string) (topicRules, error) {
	settings, err := c.settings(ctx, topic)
	hidden := errors.Is(err, kafka.TopicAuthorizationFailed)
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
		retention: unlimited, retentionBytes: unlimited,
		maxBehind: limit("message.timestamp.before.max.ms"), maxAhead: limit("message.timestamp.after.max.ms"),
		maxBatchBytes: limit("max.message.bytes"),
		needsKeys:     slices.Contains(policy, "compact"),
		replacesTimes: values["message.timestamp.type"] == "LogAppendTime",
		hidden:        hidden,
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

// NeedsSurvey reports whether a topic could expire or refuse records of another topic, given that none of them
// is older than since. A second reading of the source is worth its cost only then.
func (c *Client) NeedsSurvey(ctx context.Context, topic string, since time.Time) (bool, error) {
	if _, err := c.partitions(ctx, topic); err != nil {
		return false, err
	}
	rules, err := c.rules(ctx, topic)
	age := time.Now().UnixMilli() - since.UnixMilli()
	tooOld := !rules.replacesTimes && age > min(rules.longestAge(), rules.maxBehind)
	return tooOld || rules.needsKeys || rules.retentionBytes != unlimited, err
}

// target is the topic that a producer writes to. It judges each record before it is sent, so that a refusal
// can name the record and the cure.
type target struct {
	topicRules
	options    ProduceOptions
	partitions int
	// place words a position in the source.
	place func(Place) string
}

// check returns why the topic would refuse r or expire it at once. Ages are counted back from now.
func (t *target) check(r outgoing, now time.Time) error {
	err := t.checkPartition(r.partition)
	if err == nil {
		err = t.checkTime(r.Timestamp, now)
	}
	if err == nil && t.needsKeys && r.Key == nil {
		err = errors.New("the record has no key, which a compacted topic needs")
	}
	if err == nil {
		err = t.checkSize(r)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", t.place(r.place), err)
	}
	return nil
}

// checkPartition refuses to fold one partition into another: a key's records may lie in both, and its old value
// would then be able to come last.
func (t *target) checkPartition(partition int32) error {
	if int(partition) < t.partitions || t.options.Grow {
		return nil
	}
	return fmt.Errorf("the source has a partition %d, and the topic has only %s; add more with "+
		"'varve topic alter %s --partitions %d', or pass --repartition to place records by their keys",
		partition, english.Plural(t.partitions, "partition", ""), t.options.Topic, partition+1)
}

func (t *target) checkTime(timestamp int64, now time.Time) error {
	if t.replacesTimes || timestamp < 0 {
		return nil
	}
	var problem string
	switch age := now.UnixMilli() - timestamp; {
	case age > t.longestAge() && t.hidden:
		problem = fmt.Sprintf("is older than many topics keep records, and no ACL lets this user read the topic's "+
			"retention; allow that with 'varve acl add USER --operation describe-configs --topic %s'", t.options.Topic)
	case age > t.retention:
		problem = fmt.Sprintf("is older than the topic's retention of %s, so the record would be deleted at once; "+
			"keep it with %s", lengthOf(t.retention), t.cure("retention.ms=-1"))
	case age > t.maxBehind:
		problem = fmt.Sprintf("is more than %s old, which the topic's message.timestamp.before.max.ms forbids; "+
			"raise that with 'varve topic alter'", lengthOf(t.maxBehind))
	case -age > t.maxAhead && timestamp-time.Now().UnixMilli() > t.maxAhead: // The clock has gone on since a survey.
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

func (t *target) checkSize(r outgoing) error {
	if int64(record.HeaderSize+r.size) <= t.maxBatchBytes {
		return nil
	}
	batch, err := record.Build(t.options.Codec, record.Anonymous(), r.Entry)
	if err == nil && int64(len(batch)) > t.maxBatchBytes {
		return tooLarge(batch)
	}
	return err
}

func tooLarge(batch record.Batch) error {
	return fmt.Errorf("the record makes a batch of %d bytes, more than the topic takes; "+
		"raise its max.message.bytes with 'varve topic alter'", len(batch))
}

// overflow words a load that is larger than the topic keeps.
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
