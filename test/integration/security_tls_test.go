package integration

import (
	"crypto/tls"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestCertificatesNamePrincipals(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	for principal, commonNames := range map[string]bool{"User:CN=ada,O=Varve": false, "User:ada": true} {
		b := brokertest.Start(t, brokertest.Secured("ssl", ca.Issue(t, "broker")), func(c *broker.Config) {
			c.Security.TLS.ClientCA, c.Security.CommonNames, c.Security.SuperUsers = ca.CertFile, commonNames, []string{
				principal,
			}
		})
		req := &kmsg.DescribeLogDirsRequest{Version: 4}
		succeed(t, b.Dial().Encrypt(ca.Trust(ca.Issue(t, "ada"))), req)
		if !denied(do(b.Dial().Encrypt(ca.Trust(ca.Issue(t, "bob"))), req)) {
			t.Error("another certificate has the super user's rights")
		}
		if !closedAfter(b.Dial().Encrypt(ca.Trust()), req) ||
			!closedAfter(b.Dial().Encrypt(ca.Trust(certtest.NewAuthority(t).Issue(t, "ada"))), req) {
			t.Error("a client with no certificate, or one of another authority, was answered")
		}
	}
}

func TestCertificatesAreReloaded(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	old, renewed := ca.Issue(t, "old"), ca.Issue(t, "renewed")
	var log brokertest.Log
	b := brokertest.Start(t, brokertest.Secured("SSL", old), log.Collect,
		func(c *broker.Config) { c.Security.HTTPTLS = true })
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.Trust(), DisableKeepAlives: true}}
	served := func() string {
		resp, err := web.Get("https://" + b.HTTPAddr + "/readyz")
		must.Succeed(t, err)
		must.Succeed(t, resp.Body.Close())
		conn, err := tls.Dial("tcp", b.Addr, ca.Trust())
		must.Succeed(t, err)
		defer conn.Close()
		return resp.TLS.PeerCertificates[0].Subject.CommonName + " " +
			conn.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	early := b.Dial().Encrypt(ca.Trust())
	succeed(t, early, &kmsg.MetadataRequest{})

	must.Succeed(t, os.Rename(renewed.CertFile, old.CertFile))
	brokertest.Eventually(t, "the broker keeps the old pair while the key is missing", func() bool {
		return served() == "old old" && log.Has("cannot reload the TLS files")
	})
	must.Succeed(t, os.Rename(renewed.KeyFile, old.KeyFile))
	brokertest.Eventually(t, "the new certificate is served", func() bool { return served() == "renewed renewed" })
	succeed(t, early, &kmsg.MetadataRequest{})
}

func TestMixUpsAreLogged(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	var log brokertest.Log
	encrypted, plain := brokertest.Start(t, brokertest.Secured("SSL", ca.Issue(t, "broker")),
		log.Collect), brokertest.Start(t, withSASL, log.Collect)
	for says, conn := range map[string]*brokertest.Conn{
		"the client does not speak TLS, and this listener does": encrypted.Dial(),
		"the client speaks TLS, and this listener does not":     plain.Dial().Encrypt(ca.Trust()),
		"without logging in, and this listener asks for SASL":   plain.Dial(),
	} {
		if !closedAfter(conn, &kmsg.MetadataRequest{}) {
			t.Errorf("the connection stayed open, though %s", says)
		}
		awaitLine(t, &log, says, "127.0.0.1")
	}
}

func TestFlagsThatWouldProtectNothingAreRefused(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	cluster := brokertest.NewCluster(t)
	for says, option := range map[string]brokertest.Option{
		"needs --tls-cert": brokertest.Secured("SASL_SSL", nil),
		`and not "TLS"`:    brokertest.Secured("TLS", nil),
		"and its unencrypted key": brokertest.Secured("SSL", &certtest.Identity{
			CertFile: ca.CertFile, KeyFile: ca.Issue(t, "other").KeyFile,
		}),
		"no listener uses --tls-cert": func(c *broker.Config) {
			c.Security.TLS.Certs, c.Security.TLS.Keys = []string{ca.CertFile}, []string{ca.KeyFile}
		},
		"no listener asks for a login": func(c *broker.Config) { c.Security.AdminPassword = "secret" },
		"needs --oauth-issuer": func(c *broker.Config) {
			withSASL(c)
			c.Security.OAuth.JWKSURL = "https://localhost/keys"
		},
		"--super-user needs --acls": func(c *broker.Config) { c.Security.SuperUsers = []string{"User:ada"} },
	} {
		if _, err := cluster.TryStart(option); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}
