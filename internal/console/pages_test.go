package console_test

import (
	"bytes"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestContentsAndNamesStayText(t *testing.T) {
	t.Parallel()
	const markup = `"'></pre></title><u onclick=x>{{.}}</u>`
	b := brokertest.Start(t)
	seed, tab, escaped := newSeeder(t, b), openTab(t, b), url.QueryEscape(markup)
	seed.topic("orders", 1)
	seed.produce(
		&kgo.Record{
			Topic:   "orders",
			Key:     []byte(markup),
			Value:   []byte(markup),
			Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}},
		},
		&kgo.Record{Topic: "orders", Value: fmt.Appendf(nil, `{%q:%[1]q}`, markup)},
		&kgo.Record{Topic: "orders", Value: []byte("\x00<u x>")},
	)
	b.Client(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup(markup), kgo.ClientID(markup), kgo.InstanceID(markup))
	tab.await("/group?name="+escaped, "Stable")

	for path, status := range map[string]int{
		"/records?topic=orders": 200, "/records?topic=orders&record=0": 200,
		"/groups": 200, "/group?name=" + escaped: 200,
		"/topics?filter=" + escaped: 200, "/groups?filter=x" + escaped: 200,
		"/topic?name=" + escaped: 404, "/group?name=x" + escaped: 404,
		"/records?topic=orders&offset=" + escaped: 400, "/cost?put=" + escaped: 400, "/broker?id=" + escaped: 400,
	} {
		a := tab.get(path).want(status, markup).without("<u ", `"'>`)
		if policy := a.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") ||
			strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", path, policy)
		}
	}
	tab.get("/records?topic=orders&time="+escaped).want(400).without("<u ", `"'>`)
}

func TestBadInputGetsAPlainMessage(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	seed, tab := newSeeder(t, b), openTab(t, b)
	seed.orders()
	seed.topic("unused", 1)
	var first kadm.Offsets
	first.AddOffset("orders", 0, 1, -1)
	_, err := seed.admin.DeleteRecords(t.Context(), first)
	must.Succeed(t, err)

	const orders = "/records?topic=orders&"
	for _, c := range []struct {
		path   string
		status int
		says   string
	}{
		{"/topic?name=ordres", 404, "There is no topic named “ordres”."},
		{"/topic", 404, "No such topic"},
		{"/records?topic=%00%ff", 404, "No such topic"},
		{"/group?name=nobody", 404, "There is no group named “nobody”."},
		{"/group", 404, "No such group"},
		{"/group?name=%00%ff", 404, "No such group"},
		{"/group?name=" + strings.Repeat("g", 40_000), 404, "No such group"},
		{"/broker?id=7", 404, "Broker 7 is not in the cluster now."},
		{"/elsewhere", 404, "No such page"},
		{"/assets/..%2fpages%2flayout.html", 404, ""},
		{"/topics?filter=%zz", 400, "malformed"},
		{"/topics?page=two", 400, "The page must be a whole number"},
		{"/topics?page=-9", 200, "orders"},
		{"/topics?page=9223372036854775807", 200, "orders"},
		{"/cost?storage=NaN", 400, "The storage price must be a number"},
		{"/cost?get=-1", 400, "The get price must be a number"},
		{orders + "offset=4", 404, "There is no offset 4. Partition 0 holds offsets 1 to 2."},
		{orders + "offset=0", 404, "Offset out of range"},
		{orders + "offset=-1", 404, "Offset out of range"},
		{orders + "record=3", 404, "Offset out of range"},
		{orders + "before=99", 404, "Offset out of range"},
		{orders + "offset=3", 200, "Nothing this late"},
		{orders + "since=9223372036854775807", 200, "Offsets 1 to 2"},
		{orders + "offset=99999999999999999999", 400, "The offset must be a whole number"},
		{orders + "offset=1&time=1h+ago", 400, "not both"},
		{orders + "time=teatime", 400, "teatime"},
		{orders + "partition=1", 404, "has no partition 1. Its last is 0."},
		{orders + "partition=4294967296", 404, "No such partition"},
		{"/records?topic=unused&offset=1", 404, "Partition 0 is empty, and its next offset is 0."},
	} {
		tab.get(c.path).want(c.status, c.says)
	}
}

func TestAnUnreachableDatabaseGetsAPlainMessage(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	postgres := pgproxy.Start(t, cluster.PostgresURL)
	b := cluster.Start(func(c *broker.Config) { c.PostgresURL = postgres.URL })
	newSeeder(t, b).orders()
	tab := openTab(t, b)
	postgres.SetDown(true)
	for _, path := range everyPage {
		tab.get(path).want(503, "The database is unreachable").without("127.0.0.1", "user=")
	}
	postgres.SetDown(false)
	tab.await("/records?topic=orders", "apples")
}

func TestAHugeRecordIsCutShort(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	seed, tab := newSeeder(t, b), openTab(t, b)
	seed.topic("big", 1)
	seed.produce(
		&kgo.Record{Topic: "big", Value: append(bytes.Repeat([]byte("世"), 300<<10), "the-end"...)},
		&kgo.Record{
			Topic:   "big",
			Key:     make([]byte, 100<<10),
			Headers: slices.Repeat([]kgo.RecordHeader{{Key: "h"}}, 5000),
		},
	)
	list := tab.get("/records?topic=big").without("the-end").want(200,
		"Value text", "Cut short: this is the first 4 KiB of 900 KiB.", "the first 4 KiB of 100 KiB",
		"More headers are left out.")
	if len(list.source) > 100<<10 {
		t.Errorf("the list has %d bytes", len(list.source))
	}
	tab.get("/records?topic=big&record=0").want(200, "the first 256 KiB of 900 KiB", "varve consume").without("the-end")
}

func TestSeekingAndPaging(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	seed, tab := newSeeder(t, b), openTab(t, b)
	seed.topic("ticks", 2)
	var all []int
	var batch []*kgo.Record
	for i := range 130 {
		at := time.Date(2026, 3, 1, 8, i, 0, 0, time.UTC)
		all, batch = append(
			all,
			i,
		), append(
			batch,
			&kgo.Record{Topic: "ticks", Partition: 1, Timestamp: at, Value: []byte("tick")},
		)
		if i%13 == 12 {
			seed.produce(batch...)
			batch = nil
		}
	}
	walk := func(path, link string) (offsets []int) {
		for path != "" {
			a := tab.get(path).want(200)
			offsets, path = append(offsets, a.offsets()...), a.link(link)
		}
		return offsets
	}
	newestFirst := slices.Clone(all)
	slices.Reverse(newestFirst)
	for _, c := range []struct {
		query, link string
		want        []int
	}{
		{"", "older", newestFirst},
		{"offset=0", "newer", all},
		{"offset=17", "newer", all[17:]},
		{"time=2026-03-01+09:00", "newer", all[60:]},
		{"time=2026-03-02", "newer", nil},
		{"record=20", "", []int{20}},
		{"follow=1&since=10", "", newestFirst[:120]},
	} {
		if got := walk("/records?topic=ticks&"+c.query, c.link); !slices.Equal(got, c.want) {
			t.Errorf("%q gives the offsets %v, want %v", c.query, got, c.want)
		}
	}
}

func TestOnlyCommittedRecordsAreShown(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	seed, tab := newSeeder(t, b, kgo.TransactionalID("teller")), openTab(t, b)
	seed.topic("orders", 1)
	for _, value := range []string{"first-kept", "was-aborted", "second-kept", "still-open"} {
		must.Succeed(t, seed.client.BeginTransaction())
		seed.produce(&kgo.Record{Topic: "orders", Value: []byte(value)})
		if value != "still-open" {
			must.Succeed(t, seed.client.EndTransaction(t.Context(), value != "was-aborted"))
		}
	}
	for _, query := range []string{"", "&offset=0"} {
		tab.get("/records?topic=orders"+query).
			want(200, "first-kept", "second-kept", "1 more behind an open transaction").
			without("was-aborted", "still-open")
	}
	tab.get("/records?topic=orders&record=2").want(404, "compacted away or aborted").without("was-aborted")
}

func TestAnyBrokerShowsTheWholeCluster(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour })
	first, second := cluster.Start(), cluster.Start()
	seed, tab := newSeeder(t, first), openTab(t, second)
	seed.topic("orders", 4)
	for partition := range int32(4) {
		seed.produce(&kgo.Record{Topic: "orders", Partition: partition, Value: fmt.Append(nil, "sent-to-", partition)})
	}
	seed.commit("billing", "orders", 0)

	tab.get("/").want(200, "Brokers 2 Topics 1 Partitions 4", first.Addr, second.Addr)
	tab.get("/topic?name=orders").
		want(200, "Offsets held 4 In the bucket 0 B", "Broker 1", "Broker 2").
		without("<dt>Hot</dt><dd>0 B")
	tab.get("/group?name=billing").want(200, "Lag 1")
	for partition := range 4 {
		tab.get(fmt.Sprint("/records?topic=orders&partition=", partition)).want(200, fmt.Sprint("sent-to-", partition))
	}
	brokertest.Eventually(
		t,
		"the chart shows the records",
		func() bool { return !strings.Contains(tab.get("/").want(200).text(), "Nothing was produced") },
	)

	// A broker that stops uploads what it holds.
	first.Stop()
	tab.await("/cost", "Largest topics").want(200, "orders", "$0.023 per GiB", "$0.005 per 1,000", "$0.0004 per 1,000")
	tab.get("/topic?name=orders").want(200, "Offsets held 4").without("<dt>In the bucket</dt><dd>0 B")
}

func TestTheBillShowsJournalBucketsOnceTheyAreUsed(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	tab := openTab(t, cluster.Start())
	tab.get("/cost").want(200, "Journal and garbage").without("Journal buckets")
	conn := must.Get(pgx.Connect(t.Context(), cluster.PostgresURL))(t)
	defer func() { _ = conn.Close(t.Context()) }()
	must.Get(conn.Exec(t.Context(), `
INSERT INTO usage (node_id, seconds, position, starts, first_used, produced_bytes, produced_records, fetched_bytes,
                   puts, gets, lists, deletes, journal_puts)
VALUES (99, 3600, 0, now(), now(), 0, 0, 0, 0, 0, 0, 0, 1234)`))(t)
	tab.get("/cost").want(200, "Journal buckets: PUT, LIST 1,234", "$0.00113 per 1,000", "S3 Express")
	tab.get("/cost?journal-put=2").want(200, "$2 per 1,000", "Journal buckets: a GiB uploaded")
}

func TestMembersOfEitherProtocolAreShown(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	seed, tab := newSeeder(t, b), openTab(t, b)
	seed.orders()
	for protocol, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		seed.commit(protocol, "orders", 1)
		b.Client(
			append(
				options,
				kgo.ConsumeTopics("orders"),
				kgo.ConsumerGroup(protocol),
				kgo.ClientID("reader"),
				kgo.DisableAutoCommit(),
			)...)
		tab.await("/group?name="+protocol, "orders / 0 reader 1 3 2").want(200, "Protocol "+protocol+" Members 1 Lag 2")
	}
	tab.get("/groups?filter=BILL").want(200, "1 of 3 groups", "billing Empty orders 0 2")
}

func TestGroupsPageReadsAllOffsetsInOneRequest(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	seed := newSeeder(t, b)
	seed.orders()
	seed.commit("audit", "orders", 0)
	seed.commit("shipping", "orders", 2)
	openTab(
		t,
		b,
	).get("/groups").
		want(200, "audit Empty orders 0 3", "billing Empty orders 0 2", "shipping Empty orders 0 1")
	if requests := metricstest.Scrape(t, b.HTTPAddr).Sum("varve_requests_total", "api", "OffsetFetch"); requests != 1 {
		t.Errorf("the page made %v OffsetFetch requests", requests)
	}
}
