package console_test

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

// everyPage needs the topic "orders" and the group "billing".
var everyPage = []string{
	"/",
	"/broker",
	"/topics",
	"/topic?name=orders",
	"/records?topic=orders",
	"/groups",
	"/group?name=billing",
	"/cost",
}

// tab keeps cookies as a browser does, and follows no redirect.
type tab struct {
	t      *testing.T
	origin string
	client *http.Client
}

func openTab(t *testing.T, b *brokertest.Broker) tab {
	jar, _ := cookiejar.New(nil)
	return tab{t, "http://" + b.HTTPAddr, &http.Client{
		Jar: jar, Transport: &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// at returns the same tab, at another broker.
func (b tab) at(other *brokertest.Broker) tab {
	b.origin = "http://" + other.HTTPAddr
	return b
}

type answer struct {
	t             *testing.T
	asked, source string
	status        int
	header        http.Header
}

// send takes headers as pairs of a name and a value.
func (b tab) send(method, path string, form url.Values, headers ...string) answer {
	b.t.Helper()
	req, err := http.NewRequestWithContext(b.t.Context(), method, b.origin+path, strings.NewReader(form.Encode()))
	if err != nil {
		b.t.Fatal(err)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := b.client.Do(req)
	if err != nil {
		b.t.Fatal(err)
	}
	defer resp.Body.Close()
	source, err := io.ReadAll(resp.Body)
	if err != nil {
		b.t.Fatal(err)
	}
	return answer{
		b.t,
		method + " " + path + " " + strings.Join(headers, " "),
		string(source),
		resp.StatusCode,
		resp.Header,
	}
}

func (b tab) get(path string, headers ...string) answer {
	b.t.Helper()
	return b.send(http.MethodGet, path, nil, headers...)
}

// await reloads a page until it shows some text.
func (b tab) await(path, text string) (a answer) {
	b.t.Helper()
	brokertest.Eventually(
		b.t,
		path+" shows "+text,
		func() bool { a = b.get(path); return strings.Contains(a.text(), text) },
	)
	return a
}

var (
	tags       = regexp.MustCompile(`<[^>]*>`)
	listed     = regexp.MustCompile(`<li data-offset="(\d+)"`)
	pagerLinks = regexp.MustCompile(`id="(older|newer)" href="([^"]*)"`)
)

// text returns what a reader sees, with one space for any run of them or any tag.
func (a answer) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(a.source, " "))), " ")
}

func (a answer) want(status int, texts ...string) answer {
	a.t.Helper()
	if a.status != status {
		a.t.Errorf("%s has status %d, want %d: %.1000s", a.asked, a.status, status, a.text())
	}
	for _, text := range texts {
		if !strings.Contains(a.text(), text) {
			a.t.Errorf("%s lacks %q: %.1000s", a.asked, text, a.text())
		}
	}
	return a
}

// without looks in the source, attributes included.
func (a answer) without(texts ...string) answer {
	a.t.Helper()
	for _, text := range texts {
		if strings.Contains(a.source, text) {
			a.t.Errorf("%s holds %q", a.asked, text)
		}
	}
	return a
}

func (a answer) offsets() (offsets []int) {
	for _, match := range listed.FindAllStringSubmatch(a.source, -1) {
		offset, _ := strconv.Atoi(match[1])
		offsets = append(offsets, offset)
	}
	return offsets
}

// link returns where "older" or "newer" leads, if anywhere.
func (a answer) link(id string) string {
	for _, match := range pagerLinks.FindAllStringSubmatch(a.source, -1) {
		if match[1] == id {
			return html.UnescapeString(match[2])
		}
	}
	return ""
}

// seeder fills a cluster through Kafka's protocol.
type seeder struct {
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func newSeeder(t *testing.T, b *brokertest.Broker, options ...kgo.Opt) seeder {
	client := b.Client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	return seeder{t, client, kadm.NewClient(client)}
}

func (s seeder) topic(name string, partitions int32) {
	s.t.Helper()
	_, err := s.admin.CreateTopic(s.t.Context(), partitions, 1, map[string]*string{"retention.ms": new("-1")}, name)
	must.Succeed(s.t, err)
}

func (s seeder) produce(records ...*kgo.Record) {
	s.t.Helper()
	must.Succeed(s.t, s.client.ProduceSync(s.t.Context(), records...).FirstErr())
}

func (s seeder) commit(group, topic string, offset int64) {
	s.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	must.Succeed(s.t, s.admin.CommitAllOffsets(s.t.Context(), group, offsets))
}

// orders makes what everyPage needs: three records, of which the group has read one.
func (s seeder) orders() {
	s.t.Helper()
	s.topic("orders", 1)
	for _, value := range []string{"apples", "pears", "plums"} {
		s.produce(&kgo.Record{Topic: "orders", Value: []byte(value)})
	}
	s.commit("billing", "orders", 1)
}
