package console_test

import (
	"net"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

// copyOfCookie logs in, and returns the header that another browser would send with a copy of the cookie.
func (b tab) copyOfCookie(user, password string) []string {
	b.t.Helper()
	cookie, err := http.ParseSetCookie(b.logIn(user, password).want(303).header.Get("Set-Cookie"))
	must.Succeed(b.t, err)
	return []string{"Cookie", cookie.Name + "=" + cookie.Value}
}

func TestALogoutVoidsThatCookieOnEveryBroker(t *testing.T) {
	t.Parallel()
	first, _ := startSecured(t)
	second := first.Start()
	leaving, staying := openTab(t, first), openTab(t, first)
	copied := leaving.copyOfCookie(brokertest.Admin, rights.Password)
	staying.logIn(brokertest.Admin, rights.Password).want(303)
	openTab(t, second).get("/", copied...).want(200)

	leaving.send(http.MethodPost, "/logout", nil).want(303)
	for _, b := range []*brokertest.Broker{first, second} {
		openTab(t, b).get("/records?topic=orders", copied...).want(401).without("apples")
		staying.at(b).get("/").want(200, "User:admin")
	}
	openTab(t, second).send(http.MethodPost, "/logout", nil, copied...).want(303)
}

func TestALogoutThatPostgresDidNotTakeSaysSo(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, brokertest.Secured("SASL_PLAINTEXT", nil))
	postgres := pgproxy.Start(t, cluster.PostgresURL)
	tab := openTab(t, cluster.Start(func(c *broker.Config) { c.PostgresURL = postgres.URL }))
	tab.logIn(brokertest.Admin, rights.Password).want(303)
	postgres.SetDown(true)
	tab.send(http.MethodPost, "/logout", nil).want(500, "You are still logged in")
	tab.get("/").want(503, "The database is unreachable")
	postgres.SetDown(false)
	tab.await("/", "User:admin")
}

func TestADeletedUsersCookieIsVoidAtOnceOnEveryBroker(t *testing.T) {
	t.Parallel()
	first, seed := startSecured(t)
	seed.user("ada", "hers")
	tab := openTab(t, first.Start())
	tab.logIn("ada", "hers").want(303)
	_, err := seed.admin.AlterUserSCRAMs(
		t.Context(),
		[]kadm.DeleteSCRAM{{User: "ada", Mechanism: kadm.ScramSha256}},
		nil,
	)
	must.Succeed(t, err)
	tab.get("/").want(401)
	tab.at(first).get("/").want(401)
}

func TestLoginsThatAreKeptAreBounded(t *testing.T) {
	t.Parallel()
	b, _ := startSecured(t)
	oldest := openTab(t, b)
	oldest.logIn(brokertest.Admin, rights.Password).want(303)
	b.Exec(`
INSERT INTO console_logins (id, principal, expires_at)
SELECT gen_random_uuid(), 'User:admin', now() + interval '1h' FROM generate_series(1, 99)
 UNION ALL SELECT gen_random_uuid(), 'User:gone', now() - interval '1s'`)
	oldest.get("/").want(200)
	openTab(t, b).logIn(brokertest.Admin, rights.Password).want(303)
	oldest.get("/").want(401)
	if kept := b.Int(`SELECT count(*) FROM console_logins`); kept != 100 {
		t.Errorf("%d logins are kept, want 100", kept)
	}
}

// onEveryAddress listens as the image does.
func onEveryAddress(c *broker.Config) { c.HTTP = "0.0.0.0:0" }

// localTab reaches a broker that listens on every address by loopback, as a proxy beside it would.
func localTab(t *testing.T, b *brokertest.Broker) tab {
	_, port, err := net.SplitHostPort(b.HTTPAddr)
	must.Succeed(t, err)
	local := openTab(t, b)
	local.origin = "http://127.0.0.1:" + port
	return local
}

func TestBeyondLoopbackRecordsNeedALogin(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, onEveryAddress)
	newSeeder(t, b).orders()
	tab := localTab(t, b)
	for _, query := range []string{"", "&offset=0", "&record=0", "&follow=1&since=0"} {
		tab.get("/records?topic=orders"+query).
			want(403, "Records need a login", "--console-open-records").
			without("apples")
	}
	for _, path := range []string{"/", "/topic?name=orders", "/group?name=billing", "/metrics", "/readyz"} {
		tab.get(path).want(200).without("apples")
	}

	secured, _ := startSecured(t, onEveryAddress)
	tab = localTab(t, secured)
	tab.logIn(brokertest.Admin, rights.Password).want(303)
	tab.get("/records?topic=orders").want(200, "apples")
}
