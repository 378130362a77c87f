package release

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

// reader compares what a broker serves with a fixture's contents.
type reader struct {
	contents
	t      *testing.T
	broker *brokertest.Broker
	admin  *kadm.Client
	conn   *brokertest.Conn
}

func newReader(t *testing.T, c contents, b *brokertest.Broker) reader {
	return reader{c, t, b, kadm.NewClient(asAdmin(b)), dial(t, b)}
}

func (p *partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// below returns the records before end. It leaves out those whose Fate is one of hidden.
func (p *partition) below(end int64, hidden ...string) (records []storedRecord) {
	for _, r := range p.Records {
		if r.Offset < end && !slices.Contains(hidden, r.Fate) {
			r.Fate = ""
			records = append(records, r)
		}
	}
	return records
}

// stableEnd is where the open transaction begins, or else the end.
func (p *partition) stableEnd() int64 {
	if i := slices.IndexFunc(p.Records, func(r storedRecord) bool { return r.Fate == open }); i >= 0 {
		return p.Records[i].Offset
	}
	return p.End
}

func offsetOf(t *testing.T, p *partition, list func(context.Context, ...string) (kadm.ListedOffsets, error)) int64 {
	t.Helper()
	listed := must(list(t.Context(), p.Topic))(t)
	ok(t, listed.Error())
	return listed[p.Topic][p.Index].Offset
}

// read returns a partition's records below end, where a batch must end.
func (r reader) read(p *partition, isolation kgo.IsolationLevel, end int64) (records []storedRecord) {
	client := asAdmin(r.broker, kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{p.Topic: {p.Index: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	ctx, cancel := context.WithTimeout(r.t.Context(), brokertest.Timeout)
	defer cancel()
	for next := p.Start; next < end; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			r.t.Fatalf("read %s at offset %d of %d: %v", p, next, end, err)
		}
		for got := range fetches.RecordsAll() {
			if next = got.Offset + 1; got.Attrs.IsControl() {
				continue
			}
			record := storedRecord{
				Offset:    got.Offset,
				Timestamp: got.Timestamp.UnixMilli(),
				Key:       got.Key,
				Value:     got.Value,
			}
			for _, h := range got.Headers {
				record.Headers = append(record.Headers, header(h))
			}
			records = append(records, record)
		}
	}
	return records
}

// checkLog checks that the log ends at end. A reader of committed records must get as far as stable, and see no record
// whose Fate is one of hidden.
func (r reader) checkLog(p *partition, end, stable int64, hidden ...string) {
	t := r.t
	brokertest.Eventually(t, fmt.Sprintf("%s is stable up to offset %d", p, stable), func() bool {
		return offsetOf(t, p, r.admin.ListCommittedOffsets) == stable
	})
	same(t, "the start of "+p.String(), offsetOf(t, p, r.admin.ListStartOffsets), p.Start)
	same(t, "the end of "+p.String(), offsetOf(t, p, r.admin.ListEndOffsets), end)
	same(t, "the records of "+p.String(), r.read(p, kgo.ReadUncommitted(), end), p.below(end))
	same(t, "the committed records of "+p.String(), r.read(p, kgo.ReadCommitted(), stable), p.below(stable, hidden...))
	if p.Topic == r.Open.Topic {
		return // Its markers bear the day's time, and a search stops at the first.
	}
	for _, record := range p.below(end) {
		same(
			t,
			"the offset for a time in "+p.String(),
			offsetOf(t, p, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
				return r.admin.ListOffsetsAfterMilli(ctx, record.Timestamp, topics...)
			}),
			record.Offset,
		)
	}
}

// markers is how many offsets the end of the open transaction adds to a partition.
func (r reader) markers(p *partition) int64 {
	if p.Topic == r.Open.Topic {
		return 1
	}
	return 0
}

// checkCatalog checks all that a restore brings back beside the records.
func (r reader) checkCatalog() {
	t := r.t
	cluster := must(r.admin.Metadata(t.Context()))(t)
	same(t, "the cluster's id", cluster.Cluster, r.ClusterID)
	settings, partitions := map[string]map[string]string{}, 0
	for _, topic := range must(r.admin.DescribeTopicConfigs(t.Context(), cluster.Topics.Names()...))(t) {
		settings[topic.Name], partitions = map[string]string{}, partitions+len(cluster.Topics[topic.Name].Partitions)
		for _, setting := range topic.Configs {
			if setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
				settings[topic.Name][setting.Key] = setting.MaybeValue()
			}
		}
	}
	same(t, "the topics and their settings", settings, r.Settings)
	same(t, "the number of partitions", partitions, len(r.Partitions))
	for _, g := range r.Groups {
		same(t, "the offsets of "+g.Name, r.offsets(g.Name), g.Offsets)
	}
	r.checkUsers()
	r.checkACLs()

	quotas := map[string]float64{}
	for _, quota := range must(r.admin.DescribeClientQuotas(t.Context(), false, nil))(t) {
		for _, value := range quota.Values {
			quotas[quotaName(quota.Entity, value.Key)] = value.Value
		}
	}
	same(t, "the quotas", quotas, r.Quotas)
}

func quotaName(entity kadm.ClientQuotaEntity, key string) string {
	var parts []string
	for _, part := range entity {
		name := "(default)"
		if part.Name != nil {
			name = *part.Name
		}
		parts = append(parts, part.Type+"="+name)
	}
	slices.Sort(parts)
	return strings.Join(append(parts, key), " ")
}

func (r reader) offsets(group string) (offsets []committed) {
	for _, o := range must(r.admin.FetchOffsets(r.t.Context(), group))(r.t).Sorted() {
		ok(r.t, o.Err)
		offsets = append(offsets, committed{o.Topic, o.Partition, o.At, o.Metadata})
	}
	return offsets
}

func (u user) login() sasl.Mechanism {
	auth := scram.Auth{User: u.Name, Pass: u.Password}
	if u.Mechanism == "SCRAM-SHA-256" {
		return auth.AsSha256Mechanism()
	}
	return auth.AsSha512Mechanism()
}

func (r reader) checkUsers() {
	t := r.t
	described := must(r.admin.DescribeUserSCRAMs(t.Context()))(t)
	same(t, "the number of users beside the administrator", len(described)-1, len(r.Users))
	// Alice may read events. Bob may use every topic, but is denied that one.
	verdicts := map[string]map[string]error{
		"alice": {"events": nil, "ledger": kerr.TopicAuthorizationFailed},
		"bob":   {"events": kerr.TopicAuthorizationFailed, "ledger": nil},
	}
	for _, u := range r.Users {
		verifier := described[u.Name].CredInfos[0]
		same(t, "a user", user{u.Name, u.Password, verifier.Mechanism.String(), verifier.Iterations}, u)
		same(t, "the answer to a wrong password", r.broker.Dial().TryLogin(u.Name, "wrong").ErrorCode,
			kerr.SaslAuthenticationFailed.Code)
		client := r.broker.Client(kgo.SASL(u.login()))
		for topic, want := range verdicts[u.Name] {
			req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
			answer := must(req.RequestWith(t.Context(), client))(t)
			if got := kerr.ErrorForCode(answer.Topics[0].ErrorCode); !errors.Is(got, want) {
				t.Errorf("%s asked for %s and got %v, want %v", u.Name, topic, got, want)
			}
		}
	}
}

func (r reader) checkACLs() {
	answer := brokertest.Do[*kmsg.DescribeACLsResponse](r.conn, &kmsg.DescribeACLsRequest{
		Version: 1, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	accepted(r.t, answer.ErrorCode)
	var acls []acl
	for _, on := range answer.Resources {
		for _, a := range on.ACLs {
			acls = append(acls, acl{
				a.Principal, a.Host, a.PermissionType.String(), a.Operation.String(),
				on.ResourceType.String(), on.ResourcePatternType.String(), on.ResourceName,
			})
		}
	}
	sorted := func(acls []acl) []acl {
		return slices.SortedFunc(slices.Values(acls),
			func(a, b acl) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	}
	same(r.t, "the ACLs", sorted(acls), sorted(r.ACLs))
}

// checkMembers has each stored member carry on, with no rebalance.
func (r reader) checkMembers() {
	t := r.t
	for _, g := range r.Groups {
		switch g.Type {
		case "classic":
			synced := brokertest.Do[*kmsg.SyncGroupResponse](r.conn,
				&kmsg.SyncGroupRequest{Version: 2, Group: g.Name, MemberID: g.Member, Generation: g.Epoch})
			accepted(t, synced.ErrorCode)
			same(t, "the assignment in "+g.Name, synced.MemberAssignment, g.Assignment)
		case "consumer":
			described := must(r.admin.DescribeConsumerGroups(t.Context(), g.Name))(t)[g.Name]
			if described.State != "Stable" || len(described.Members) != 1 {
				t.Fatalf("%s is %+v", g.Name, described)
			}
			same(t, "the assignment in "+g.Name, described.Members[0].Assignment,
				kadm.TopicsSet{"events": {0: {}, 1: {}}})
			beat := brokertest.Do[*kmsg.ConsumerGroupHeartbeatResponse](
				r.conn,
				&kmsg.ConsumerGroupHeartbeatRequest{
					Version:                1,
					Group:                  g.Name,
					MemberID:               g.Member,
					MemberEpoch:            g.Epoch,
					RebalanceTimeoutMillis: -1,
				},
			)
			accepted(t, beat.ErrorCode)
			same(t, "the epoch in "+g.Name, beat.MemberEpoch, g.Epoch)
		}
	}
}
