//go:build integration

package console

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

// tour is one cluster, which grows from empty to large as the browser goes through it.
type tour struct {
	*browser
	cluster *harness.Cluster
	client  *kgo.Client
}

func TestEveryPage(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{
		Brokers:    3,
		OneAddress: true,
		Flags:      []string{"--checkpoint-interval", "4s", "--group-initial-delay", "0s", "--lease", "10s"},
	})
	client := cluster.Brokers[0].Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	tour := tour{openBrowser(t, cluster.Brokers[1]), cluster, client}
	tour.emptyPages()
	keepBusy(t, cluster.Brokers[0], client)
	tour.oddRecords()
	tour.seekAndFollow()
	tour.badInput()
	tour.groups()
	tour.busyPages()
	tour.thousands()
}

func (r tour) emptyPages() {
	r.open("/", 200)
	r.wantCount(".brokers tbody tr", 3)
	r.wantText("main", "Nothing was produced", r.cluster.Balancer.Addr)
	r.look("brokers-empty")
	for _, p := range []struct{ link, says, name string }{
		{"Broker 3", "No partitions here", "broker"},
		{"Groups", "No groups yet", "groups"},
		{"Cost", "No topic is in the bucket yet", "cost"},
		{"Topics", "No topics yet", "topics"},
	} {
		r.follow(p.link)
		r.wantText("main", p.says)
		r.look(p.name + "-empty")
	}

	createTopics(r.t, r.client, orderPartitions, map[string]*string{"retention.ms": new("2592000000")}, "orders")
	createTopics(r.t, r.client, 3, map[string]*string{"cleanup.policy": new("compact")}, "customers")
	createTopics(r.t, r.client, 1, nil, "samples")
	r.awaitText("main", "3 topics")
	r.follow("samples")
	r.look("topic-empty")
	r.follow("Browse records")
	r.wantText("main", "No records yet")
	r.look("records-empty")
}

func (r tour) oddRecords() {
	r.follow("Follow")
	produce(
		r.t,
		r.client,
		&kgo.Record{Topic: "samples", Value: bytes.Repeat([]byte("A very long line. "), 50_000)},
		&kgo.Record{Topic: "samples", Key: []byte("gone")},
		&kgo.Record{
			Topic: "samples",
			Key:   []byte{0, 0, 0, 7},
			Value: []byte("\x00\x00\x00\x00\x2a\x10Ada King\x02\xff\xfe\x80\x01binary tail"),
		},
		&kgo.Record{
			Topic: "samples",
			Key:   []byte("bidi"),
			Value: []byte("pay \u202eeulav\u202c now\a, or later\nשלום, 世界 🌍"),
		},
		&kgo.Record{
			Topic:   "samples",
			Key:     []byte(markup),
			Value:   []byte("</pre>" + markup),
			Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}},
		},
		&kgo.Record{
			Topic: "samples",
			Key:   []byte("json"),
			Value: []byte(`{"id":12345678901234567890,"note":"<b>bold</b>","tags":[],"ok":true}`),
		},
	)
	r.awaitText("#summary", "Offsets 0 to 5")
	r.wantCount("#nothing", 0)
	// The keyboard opens a record.
	run(r.browser, chromedp.SendKeys(chromedp.CSS("[data-offset='5'] summary"), kb.Enter))
	r.wantText("[data-offset='5'] pre",
		"{\n  \"id\": 12345678901234567890,\n  \"note\": \"<b>bold</b>\",\n  \"tags\": [],")
	run(r.browser, chromedp.Evaluate[chromedp.Void](`document.querySelectorAll("details").forEach(d => d.open = true)`))
	r.wantText("[data-offset='4'] .whole", "</pre>"+markup, "Header "+markup)
	r.wantText("[data-offset='3'] pre",
		"pay ⟨U+202E⟩eulav⟨U+202C⟩ now⟨U+0007⟩, or later\nשלום, 世界 🌍")
	r.wantText("[data-offset='2'] pre", "00 00 00 00 2a 10 41 64", "Ada King")
	r.wantText("[data-offset='1'] summary", "null")
	r.wantText("[data-offset='0']", "Cut short: this is the first 4 KiB of 879 KiB")
	r.wantCount("main img, main script, main b", 0)
	r.look("records-odd")
	r.follow("Show more of this record")
	r.wantText("main", "the first 256 KiB of 879 KiB", "varve consume")
	r.look("record-huge")
}

func (r tour) seekAndFollow() {
	r.open("/records?topic=orders&partition=3&follow=1", 200)
	harness.Eventually(r.t, "the list to drop its oldest records", func() bool {
		return r.count("li") == 200 && r.count("li[data-offset='0']") == 0
	})
	run(r.browser, chromedp.Click(chromedp.CSS("#live")))
	r.wantText("#live", "Paused")
	offsets := run(r.browser,
		chromedp.Evaluate[[]int](`[...document.querySelectorAll("li")].map(li => +li.dataset.offset)`))
	for i, offset := range offsets {
		if offset != offsets[0]-i {
			r.t.Fatalf("following gave the offsets %v", offsets)
		}
	}
	r.follow("Older")
	r.wantCount(fmt.Sprintf("li:first-child[data-offset='%d']", offsets[len(offsets)-1]-1), 1)

	r.load(200, typeInto("offset", "17"+kb.Enter))
	r.wantCount("li:first-child[data-offset='17']", 1)
	run(r.browser, chromedp.Click(chromedp.CSS("[data-offset='19'] summary")))
	r.look("records-busy")
	r.follow("Newer")
	r.wantCount("li:first-child[data-offset='67']", 1)
	r.load(200, typeInto("time", "2h ago"+kb.Enter))
	r.wantCount("li:first-child[data-offset='0']", 1)
}

func (r tour) badInput() {
	r.open("/records?topic=samples&offset=999", 404)
	r.wantText("main", "Offset out of range", "holds offsets 0 to 5")
	r.look("offset-out-of-range")
	r.open("/topic?name=%3Cb%3Eordres%3C/b%3E", 404)
	r.wantText("main", "There is no topic named “<b>ordres</b>”")
	r.look("unknown-topic")
}

func (r tour) groups() {
	var offsets kadm.Offsets
	offsets.AddOffset("samples", 0, 2, -1)
	if err := kadm.NewClient(r.client).CommitAllOffsets(harness.Context(r.t), oddGroup, offsets); err != nil {
		r.t.Fatal(err)
	}
	r.follow("Groups")
	r.awaitText("main", "Stable")
	r.look("groups-busy")
	r.follow(oddGroupShown)
	r.wantText("h1", oddGroupShown)
	r.wantText("main", "No members")
	r.wantText(".positions tbody", "samples / 0\tnone\t2\t6\t4")
	r.look("group-empty")
	r.follow("samples / 0")
	r.wantCount("li:first-child[data-offset='2']", 1)

	r.open("/group?name=billing", 200)
	r.awaitText(".positions", "billing-1")
	r.awaitText(".positions", markup)
	r.wantCount(".members tbody tr", 2)
	r.wantCount("main img, main script, main b", 0)
	r.look("group-busy")
}

func (r tour) busyPages() {
	r.follow("Brokers")
	harness.Eventually(r.t, "every broker to show traffic", func() bool {
		return !strings.Contains(r.text(".brokers td:nth-child(6)")+"\n", "\n0 B/s") &&
			!strings.HasPrefix(r.text(".brokers td:nth-child(6)"), "0 B/s")
	})
	r.look("brokers-busy")
	// The chart moves by itself, and a link keeps the focus meanwhile.
	run(r.browser, chromedp.Focus(chromedp.CSS(".brokers a")))
	const line = `document.querySelector("polyline.produced").getAttribute("points")`
	before := run(r.browser, chromedp.Evaluate[string](line))
	harness.Eventually(r.t, "the chart to move",
		func() bool { return run(r.browser, chromedp.Evaluate[string](line)) != before })
	r.load(200, chromedp.KeyEvent(kb.Enter))
	r.wantText("main", "Broker 1", "orders / ")
	r.look("broker-busy")

	r.follow("Topics")
	r.look("topics-busy")
	r.follow("orders")
	harness.Eventually(r.t, "every partition to have both tiers", func() bool {
		return r.count(".partitions rect:not([width='0%'])") == 2*orderPartitions
	})
	r.wantText("main", "retention.ms=2592000000")
	r.look("topic-busy")

	r.follow("Cost")
	r.wantText("main", "$0.023", "$0.005", "$0.0004", "us-east-1", "extrapolated to 730 hours", "orders")
	r.look("cost-busy")
	run(r.browser, chromedp.Evaluate[chromedp.Void](`document.querySelectorAll("input").forEach(i => i.value = "0")`))
	r.load(200, chromedp.Click(chromedp.CSS(".prices button")))
	r.wantText("#total", "$0.00")
}

func (r tour) thousands() {
	names := make([]string, 1000)
	for i := range names {
		names[i] = fmt.Sprintf("tenant-%04d.events", i)
	}
	createTopics(r.t, r.client, 1, nil, names...)
	createTopics(r.t, r.client, 1000, nil, "clicks")
	createTopics(r.t, r.client, 1, nil, strings.Repeat("long", 62))

	r.follow("Topics")
	r.wantText("main", "1,005 topics", "1–50 of 1,005")
	r.wantCount("tbody tr", 50)
	r.look("topics-1000")
	r.follow("Last")
	r.wantText("main", "1,001–1,005 of 1,005", "tenant-0999.events")
	run(r.browser, typeInto("filter", "ANT-077"))
	r.awaitText("h2", "10 of 1,005 topics")
	r.wantCount("tbody tr", 10)
	run(r.browser, typeInto("filter", "<i>"))
	r.awaitText("main", "No name holds “ANT-077<i>”")
	r.look("topics-no-match")

	r.open("/topic?name=clicks", 200)
	r.look("topic-1000")
	r.follow("Last")
	r.wantText("main", "951–1,000 of 1,000")
	r.follow("Brokers")
	r.wantText(".figures", "2,013")
}

func TestLoginAndLostDatabase(t *testing.T) {
	cluster := harness.StartServices(t, harness.Options{})
	broker := cluster.AddBroker("--listen", "SASL_PLAINTEXT://"+harness.FreeAddr(t), "--admin-password", "open sesame",
		"--acls")
	b := openBrowser(t, broker)
	b.open("/topics?filter=a", 401)
	b.look("login")
	b.load(401, typeInto("user", "admin"), typeInto("password", "guess"+kb.Enter))
	b.wantText("main", "That login was not accepted")
	b.look("login-failed")
	b.load(200, typeInto("password", "open sesame"+kb.Enter))
	b.wantText("header", "User:admin")
	b.wantCount("input[name=filter][value=a]", 1)

	cluster.Postgres.Crash()
	b.awaitText("#stale", "The database is unreachable")
	b.look("stale")
	cluster.Postgres.Restart()
	b.awaitText("#live", "Live")
	b.load(401, chromedp.Click(chromedp.CSS("[action='/logout'] button")))
	b.open("/cost", 401)
}
