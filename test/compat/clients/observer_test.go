//go:build integration

package clients

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

const partitions = 4

// observer reads one topic with a client of its own, to show what the broker holds whatever the client under test says.
type observer struct {
	topic  string
	client *kgo.Client
	admin  *kadm.Client
}

// observe creates a topic and follows it from its start.
func observe(t *testing.T, addr, topic string, configs map[string]*string) *observer {
	t.Helper()
	// Gzip is the one codec that every client reads.
	client, err := kgo.NewClient(kgo.SeedBrokers(addr),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	o := &observer{topic: topic, client: client, admin: kadm.NewClient(client)}
	if _, err := o.admin.CreateTopic(t.Context(), partitions, -1, configs, topic); err != nil {
		t.Fatal(err)
	}
	// Kafka answers before the partitions have leaders.
	eventually(t, func() error {
		ends, err := o.admin.ListEndOffsets(t.Context(), topic)
		return errors.Join(err, ends.Error())
	})
	client.AddConsumeTopics(topic)
	return o
}

// next waits for the topic's next n records, committed or not.
func (o *observer) next(t *testing.T, n int) []*kgo.Record {
	t.Helper()
	ctx := harness.Context(t)
	var records []*kgo.Record
	for len(records) < n {
		fetches := o.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("%s holds %d of %d new records: %v", o.topic, len(records), n, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

// asPrinted gives records as a program would print them, sorted by Sort.
func asPrinted(stored []*kgo.Record) []Record {
	var records []Record
	for _, r := range stored {
		var headers []string
		for _, header := range r.Headers {
			headers = append(headers, header.Key+"="+string(header.Value))
		}
		value := string(r.Value)
		if r.Value == nil {
			value = Null
		}
		records = append(records,
			Record{r.Partition, r.Offset, r.Timestamp.UnixMilli(), string(r.Key), value, strings.Join(headers, ",")})
	}
	Sort(records)
	return records
}

// member is a group member under either protocol.
type member struct {
	clientID   string
	partitions []int32
}

// awaitMembers waits until the group is stable and the consumers share all partitions, with no member idle.
func (o *observer) awaitMembers(t *testing.T, client Client, group string, consumers ...*Process) []member {
	t.Helper()
	describe := o.classicMembers
	if client.groupSettings["group.protocol"] == "consumer" {
		describe = o.kip848Members
	}
	var members []member
	eventually(t, func() (err error) {
		for _, consumer := range consumers {
			consumer.lines(t) // Fails the test if it has crashed.
		}
		var state string
		if state, members, err = describe(t.Context(), group); err != nil {
			return err
		}
		owned, idle := 0, false
		for _, m := range members {
			owned += len(m.partitions)
			idle = idle || len(m.partitions) == 0
		}
		if state != "Stable" || len(members) != len(consumers)*client.Members || owned != partitions || idle {
			return fmt.Errorf("group %s is %s with members %v", group, state, members)
		}
		return nil
	})
	return members
}

func (o *observer) classicMembers(ctx context.Context, group string) (state string, members []member, err error) {
	groups, err := o.admin.DescribeGroups(ctx, group)
	for _, described := range groups[group].Members {
		m := member{clientID: described.ClientID}
		if assignment, ok := described.Assigned.AsConsumer(); ok {
			for _, topic := range assignment.Topics {
				m.partitions = append(m.partitions, topic.Partitions...)
			}
		}
		members = append(members, m)
	}
	return groups[group].State, members, errors.Join(err, groups.Error())
}

func (o *observer) kip848Members(ctx context.Context, group string) (state string, members []member, err error) {
	groups, err := o.admin.DescribeConsumerGroups(ctx, group)
	for _, described := range groups[group].Members {
		m := member{clientID: described.ClientID}
		described.Assignment.Each(func(_ string, partition int32) { m.partitions = append(m.partitions, partition) })
		members = append(members, m)
	}
	return groups[group].State, members, errors.Join(err, groups.Error())
}

// committed returns a group's offset for each partition that has one above 0.
func (o *observer) committed(t *testing.T, group string) map[int32]int64 {
	t.Helper()
	fetched, err := o.admin.FetchOffsets(t.Context(), group)
	if err := errors.Join(err, fetched.Error()); err != nil {
		t.Fatal(err)
	}
	offsets := map[int32]int64{}
	for partition, offset := range fetched[o.topic] {
		if offset.At > 0 {
			offsets[partition] = offset.At
		}
	}
	return offsets
}

// endsOf returns the offset after each partition's last record.
func endsOf(records []Record) map[int32]int64 {
	ends := map[int32]int64{}
	for _, r := range records {
		ends[r.Partition] = max(ends[r.Partition], r.Offset+1)
	}
	return ends
}

func requireEqual[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
