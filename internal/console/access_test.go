package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

func startSecured(t *testing.T, options ...brokertest.Option) (*brokertest.Broker, seeder) {
	b := brokertest.Start(t, append(options, brokertest.Secured("SASL_PLAINTEXT", nil))...)
	seed := newSeeder(t, b, kgo.SASL(plain.Auth{User: brokertest.Admin, Pass: rights.Password}.AsMechanism()))
	seed.orders()
	return b, seed
}

func (s seeder) user(name, password string) {
	s.t.Helper()
	altered, err := s.admin.AlterUserSCRAMs(
		s.t.Context(),
		nil,
		[]kadm.UpsertSCRAM{{User: name, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}},
	)
	must.Succeed(s.t, err)
	must.Succeed(s.t, altered.Error())
}

func (s seeder) acl(acl *kadm.ACLBuilder) {
	s.t.Helper()
	results, err := s.admin.CreateACLs(s.t.Context(), acl.ResourcePatternType(kadm.ACLPatternLiteral))
	must.Succeed(s.t, err)
	for _, result := range results {
		must.Succeed(s.t, result.Err)
	}
}

func allow(user string, operation kadm.ACLOperation) *kadm.ACLBuilder {
	return kadm.NewACLs().Allow("User:" + user).AllowHosts().Operations(operation)
}

func (b tab) logIn(user, password string, headers ...string) answer {
	b.t.Helper()
	return b.send(http.MethodPost, "/login", url.Values{"user": {user}, "password": {password}}, headers...)
}

func TestEveryPageNeedsALogin(t *testing.T) {
	t.Parallel()
	b, _ := startSecured(t)
	tab := openTab(t, b)
	for _, path := range everyPage {
		tab.get(path).want(401, "Log in").without("apples", b.Addr)
	}
	for _, path := range []string{"/healthz", "/readyz", "/metrics", "/assets/base.css"} {
		tab.get(path).want(200)
	}
	tab.logIn(brokertest.Admin, "a-guess").want(401, "That login was not accepted").without("a-guess")
	tab.logIn("nobody", rights.Password).want(401, "That login was not accepted")
	tab.logIn(brokertest.Admin, "").want(401)
	tab.logIn(brokertest.Admin, strings.Repeat("x", 65<<10)).want(400, "too long")
	tab.logIn(brokertest.Admin, rights.Password, "Sec-Fetch-Site", "cross-site").want(403)
	tab.get("/").want(401)

	cookie, err := http.ParseSetCookie(tab.logIn(brokertest.Admin, rights.Password).want(303).header.Get("Set-Cookie"))
	must.Succeed(t, err)
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode {
		t.Errorf("the cookie is %s", cookie)
	}
	other := b.Start()
	for _, path := range everyPage {
		tab.at(other).await(path, "User:admin").want(200)
	}
	unsigned := cookie.Value[:strings.LastIndex(cookie.Value, ".")+1]
	for value, status := range map[string]int{cookie.Value: 200, unsigned: 401, unsigned + "AAAA": 401, "": 401} {
		openTab(t, b).get("/", "Cookie", cookie.Name+"="+value).want(status)
	}
	tab.send(http.MethodPost, "/logout", nil).want(303)
	tab.get("/").want(401)
}

func TestALoginLeadsOnlyToTheConsole(t *testing.T) {
	t.Parallel()
	b, _ := startSecured(t)
	for next, want := range map[string]string{
		"/topic?name=orders": "/topic?name=orders", "": "/", "//other.invalid": "/", "https://other.invalid/": "/",
		"///other.invalid": "/", `/\other.invalid`: "/%5Cother.invalid", "javascript:alert(1)": "/", "/\r\nX: y": "/",
	} {
		a := openTab(t, b).send(http.MethodPost, "/login", url.Values{
			"user": {brokertest.Admin}, "password": {rights.Password}, "next": {next},
		})
		if got := a.want(303).header.Get("Location"); got != want {
			t.Errorf("next=%q leads to %q, want %q", next, got, want)
		}
	}
}

func TestANewPasswordOrADeletionEndsALogin(t *testing.T) {
	t.Parallel()
	b, seed := startSecured(t)
	tab := openTab(t, b)
	seed.user("ada", "first")
	tab.logIn("ada", "first").want(303)
	tab.get("/").want(200, "User:ada")
	seed.user("ada", "second")
	tab.get("/").want(401)
	tab.logIn("ada", "second").want(303)
	_, err := seed.admin.AlterUserSCRAMs(
		t.Context(),
		[]kadm.DeleteSCRAM{{User: "ada", Mechanism: kadm.ScramSha256}},
		nil,
	)
	must.Succeed(t, err)
	tab.get("/").want(401)
}

func TestEachRightShowsALittleMore(t *testing.T) {
	t.Parallel()
	b, seed := startSecured(t)
	seed.topic("salaries", 1)
	seed.produce(&kgo.Record{Topic: "salaries", Value: []byte("a-secret")})
	seed.commit("billing", "salaries", 0)
	seed.commit("payroll", "salaries", 0)
	seed.user("ada", "hers")
	tab := openTab(t, b)
	tab.logIn("ada", "hers").want(303)

	tab.get("/").want(200, "Throughput is hidden", "Topics 0")
	tab.get("/topics").want(200, "No topics yet")
	tab.get("/groups").want(200, "No groups yet")
	tab.get("/cost").want(403, "describe the cluster")
	// A name is refused alike, whether or not it exists.
	for _, path := range []string{"/topic?name=", "/records?topic=", "/group?name="} {
		for _, name := range []string{"orders", "billing", "absent"} {
			tab.get(path+name).want(403, "do not let you describe")
		}
	}

	seed.acl(allow("ada", kadm.OpDescribe).Topics("orders"))
	tab.get("/topic?name=orders").want(200, "Offsets held 3").without("retention.ms", " B<")
	tab.get("/records?topic=orders").want(403, "do not let you read").without("apples")
	seed.acl(allow("ada", kadm.OpDescribeConfigs).Topics("orders"))
	tab.get("/topic?name=orders").want(200, "retention.ms=-1")
	seed.acl(allow("ada", kadm.OpRead).Topics("orders"))
	tab.get("/records?topic=orders").want(200, "apples")
	seed.acl(allow("ada", kadm.OpDescribe).Groups("billing"))
	tab.get("/group?name=billing").want(200, "Lag 2", "orders / 0")
	seed.acl(allow("ada", kadm.OpDescribe).Clusters())
	tab.get("/").want(200, "Produced", "Topics 1")
	for _, path := range everyPage {
		tab.get(path).want(200).without("salaries", "payroll", "a-secret")
	}

	// The address is the connection's, whatever a header says.
	seed.acl(kadm.NewACLs().Deny("User:ada").DenyHosts("127.0.0.1").Operations(kadm.OpRead).Topics("orders"))
	tab.get("/records?topic=orders", "X-Forwarded-For", "127.0.0.2").want(403).without("apples")
}

func TestTheLeaderChecksAUserOfAnotherBrokersConsole(t *testing.T) {
	t.Parallel()
	b, seed := startSecured(t)
	other := b.Start()
	seed.topic("spread", 4)
	seed.user("ada", "hers")
	seed.acl(allow("ada", kadm.OpDescribe).Topics("spread"))
	tab := openTab(t, b)
	tab.logIn("ada", "hers").want(303)
	tab.await("/topic?name=spread", "Broker 2")
	for _, via := range []*brokertest.Broker{b, other} {
		for _, partition := range []string{"0", "1", "2", "3"} {
			tab.at(via).await("/records?topic=spread&partition="+partition, "do not let you read").want(403)
		}
	}
}

func TestLoginWithAToken(t *testing.T) {
	t.Parallel()
	issuer := certtest.StartIssuer(t)
	b := brokertest.Start(t, brokertest.Secured("SASL_PLAINTEXT", nil), func(c *broker.Config) {
		c.Security.OAuth = auth.TokenSettings{JWKSURL: issuer.URL, Issuer: issuer.URL, Audience: certtest.Audience}
		c.Security.Mechanisms = []string{auth.OAuthBearer}
	})
	tab := openTab(t, b)
	logIn := func(token string) answer { return tab.send(http.MethodPost, "/login", url.Values{"token": {token}}) }
	tab.get("/").want(401, "OAuth token").without(`name="password"`)
	tab.logIn(brokertest.Admin, rights.Password).want(401)
	logIn(issuer.Token("ada", map[string]any{"aud": "another"})).want(401)
	logIn(issuer.Token("ada", map[string]any{"exp": time.Now().Add(-time.Hour).Unix()})).want(401)
	logIn("Bearer " + issuer.Token("<i>ada</i>", nil) + "\n").want(303)
	tab.get("/").want(200, "User:<i>ada</i>", "Throughput is hidden").without("<i>ada")
}

func TestLoginWithACertificate(t *testing.T) {
	t.Parallel()
	authority := certtest.NewAuthority(t)
	b := brokertest.Start(t, brokertest.Secured("SSL", authority.Issue(t, "broker")), func(c *broker.Config) {
		c.Security.TLS.ClientCA, c.Security.HTTPTLS, c.Security.CommonNames = authority.CertFile, true, true
		c.Security.SuperUsers = []string{"User:root"}
	})
	showing := func(shown ...*certtest.Identity) tab {
		tab := openTab(t, b)
		tab.origin, tab.client.Transport.(*http.Transport).TLSClientConfig = "https://"+b.HTTPAddr, authority.Trust(
			shown...)
		return tab
	}
	showing().get("/readyz").want(200)
	showing().get("/").want(403, "A certificate is needed")
	showing(authority.Issue(t, "ada")).get("/cost").want(403, "User:ada", "Not allowed")
	showing(authority.Issue(t, "root")).get("/cost").want(200, "User:root")
}

func TestACLsWithNoLoginCloseTheConsole(t *testing.T) {
	t.Parallel()
	tab := openTab(t, brokertest.Start(t, brokertest.Secured("PLAINTEXT", nil)))
	tab.logIn("ANONYMOUS", "").want(403)
	for _, path := range everyPage {
		tab.get(path).want(403, "The console is closed")
	}
}

func TestOnlyKnownHostsAreAnswered(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, func(c *broker.Config) {
		c.Console.Hosts, c.Advertise = []string{"console.test"}, []string{"kafka.test:9092"}
	})
	tab := openTab(t, b)
	for _, host := range []string{
		"localhost:9180", "LOCALHOST.", "127.0.0.1", "[::1]:80", "Console.test:443", "kafka.test:9180",
	} {
		tab.get("/", "Host", host).want(200)
	}
	for _, host := range []string{"other.test", "localhost.other.test", "127.0.0.1.other.test:9180", "a.console.test"} {
		for _, path := range everyPage {
			tab.get(path, "Host", host, "X-Forwarded-Host", "localhost").
				want(421, "--console-host").
				without(b.Addr, "kafka.test")
		}
		tab.logIn("ada", "hers", "Host", host).want(421)
		tab.get("/readyz", "Host", host).want(200)
	}
}

func TestTheConsoleIsReadOnlyAndCanBeOff(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tab := openTab(t, b)
	for _, path := range everyPage {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			tab.send(method, path, nil).want(405)
		}
		tab.get(path)
	}
	if made := b.Int(`SELECT count(*) FROM topics`); made != 0 {
		t.Errorf("looking made %d topics", made)
	}
	tab.get("/groups").want(200, "No groups yet")

	off := openTab(t, b.Start(func(c *broker.Config) { c.Console.On = false }))
	off.get("/").want(404)
	off.get("/readyz").want(200)
}
