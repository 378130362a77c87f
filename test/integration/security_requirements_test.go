package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/tiering/catalog"
)

func withoutACLs(c *broker.Config) { c.Security.ACLs = false }

// listeningAs gives a broker one listener for each protocol.
func listeningAs(protocols ...string) brokertest.Option {
	return func(c *broker.Config) {
		c.Listen = nil
		for _, protocol := range protocols {
			c.Listen = append(c.Listen, protocol+"://127.0.0.1:0")
		}
	}
}

// refusesToStart checks that the broker's refusal names the flags that it lacks, and the command that lifts the
// requirement.
func refusesToStart(t *testing.T, cluster *brokertest.Cluster, flags, names string, options ...brokertest.Option) {
	t.Helper()
	_, err := cluster.TryStart(options...)
	command := "'varve cluster stop-requiring " + names + "'"
	if err == nil || !strings.Contains(err.Error(), flags) || !strings.Contains(err.Error(), command) {
		t.Errorf("the start gave %v, want a refusal that names %s and %s", err, flags, command)
	}
}

// everyProtection has both kinds of listener that log in over TLS, and takes tokens.
func everyProtection(t *testing.T) brokertest.Option {
	ca, issuer := certtest.NewAuthority(t), certtest.StartIssuer(t)
	secured := brokertest.Secured("SASL_SSL", ca.Issue(t, "broker"))
	return func(c *broker.Config) {
		secured(c)
		listeningAs("SASL_SSL", "SSL")(c)
		c.Security.TLS.ClientCA = ca.CertFile
		c.Security.OAuth = auth.TokenSettings{JWKSURL: issuer.URL, Issuer: issuer.URL, Audience: certtest.Audience}
	}
}

// weakenings each take one protection from everyProtection.
var weakenings = []struct {
	requirement, flags string
	option             brokertest.Option
}{
	{"acls", "--acls", withoutACLs},
	{"logins", "on every --listen", func(c *broker.Config) { c.Security.TLS.ClientCA = "" }},
	{"tls", "on every --listen", listeningAs("SASL_PLAINTEXT", "SSL")},
	{"peer-tls", "--peer-tls", func(c *broker.Config) { c.Security.PeerTLS = false }},
	{"certificate-names", "--tls-common-names=false", func(c *broker.Config) { c.Security.CommonNames = true }},
	{"oauth", `--oauth-user-claim "sub"`, func(c *broker.Config) { c.Security.OAuth.UserClaim = "email" }},
	{"oauth", "--oauth-audience", func(c *broker.Config) { c.Security.OAuth.Audience = "staging" }},
	{"oauth", "--oauth-issuer", func(c *broker.Config) { c.Security.OAuth.Issuer = "staging" }},
}

func TestABrokerWithLessSecurityRefusesToStart(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, everyProtection(t))
	// A broker that takes no tokens or certificates lets no more clients in, so it may start. The requirements for them
	// stay.
	cluster.Start().Stop()
	cluster.Start(listeningAs("SASL_SSL"), func(c *broker.Config) {
		c.Security.TLS.ClientCA, c.Security.OAuth = "", auth.TokenSettings{}
	}).Stop()

	for _, w := range weakenings {
		refusesToStart(t, cluster, w.flags, w.requirement, w.option)
	}
	refusesToStart(t, cluster, "on every --listen", "logins tls", listeningAs("SASL_SSL", "SSL", "PLAINTEXT"))
	if sessions := cluster.Int(`SELECT count(*) FROM sessions`); sessions != 2 {
		t.Errorf("%d sessions were opened, want those of the two good brokers", sessions)
	}
}

func TestSecurityIsTurnedOnOneBrokerAtATime(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	admin := func(c *broker.Config) { withSASL(c); c.Security.ACLs = false }
	brokers := []*brokertest.Broker{cluster.Start(), cluster.Start()}
	mustCreateTopic(t, brokers[0].Dial(), "orders", 2)
	for step, options := range [][]brokertest.Option{
		{admin, listeningAs("PLAINTEXT", "SASL_PLAINTEXT")},
		{admin},
		{withSASL},
	} {
		for i := range brokers {
			brokers[i].Stop()
			brokers[i] = cluster.Start(options...)
			if step == 0 && i == 0 {
				// In a rolling restart, the broker that has not been restarted yet opens a new session, as it would
				// after a Postgres failover.
				cluster.Exec(`UPDATE sessions SET fenced = true WHERE place LIKE '% ' || $1`, brokers[1].Addr)
				brokertest.Eventually(t, "the open broker serves again", func() bool {
					now := metricstest.Scrape(t, brokers[1].HTTPAddr)
					return now.Sum("varve_sessions_lost_total") == 1 && now.Sum("varve_ready") == 1
				})
			}
		}
	}
	succeed(t, brokers[1].Dial().Login(brokertest.Admin), &kmsg.MetadataRequest{})
	refusesToStart(t, cluster, "--acls", "acls logins")
}

func TestRequirementsSurviveARestore(t *testing.T) {
	t.Parallel()
	lost := brokertest.Start(t, withSASL, func(c *broker.Config) { c.Log.CheckpointInterval = 10 * time.Millisecond })
	mustCreateTopic(t, lost.Dial().Login(brokertest.Admin), "orders", 1)
	brokertest.Eventually(t, "the topic is in the bucket", func() bool {
		saved, err := catalog.Newest(t.Context(), lost.Bucket)
		return err == nil && len(saved.Topics) == 1
	})
	lost.Stop()

	successor := brokertest.NewEmptyCluster(t)
	successor.Bucket = lost.Bucket
	_, err := restore.Run(t.Context(), successor.PostgresURL, successor.Bucket)
	must.Succeed(t, err)
	refusesToStart(t, successor, "--acls", "acls logins")
	successor.Start(withSASL)
}

func TestAClusterOfTheFirstReleaseThatHoldsACLsRequiresThem(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL)
	grant(t, b.Dial().Login(brokertest.Admin), onTopic(access.Read, "ada", "orders"))
	b.Stop()
	b.Exec(`UPDATE cluster SET required = NULL`)
	refusesToStart(t, b.Cluster, "--acls", "acls", withoutACLs)
}
