package cli

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

func (term terminal) refuses(line, says string) {
	term.t.Helper()
	if _, err := term.try("record", line); err == nil || !strings.Contains(err.Error(), says) ||
		strings.Contains(err.Error(), "hunter2") {
		term.t.Errorf("varve %s: got %v, want an error that says %q and holds no password", line, err, says)
	}
}

func TestUsersAndACLs(t *testing.T) {
	t.Parallel()
	ca, issuer := certtest.NewAuthority(t), certtest.StartIssuer(t)
	term := terminal{
		t,
		brokertest.Start(t, brokertest.Secured("SASL_SSL", ca.Issue(t, "broker")), func(c *broker.Config) {
			c.Security.OAuth = auth.TokenSettings{JWKSURL: issuer.URL, Issuer: issuer.URL, Audience: certtest.Audience}
		}),
	}
	trust := " --tls-ca " + ca.CertFile
	admin := trust + " --user admin --password-file " + certtest.WriteFile(
		t,
		"password",
		"\ufeff"+rights.Password+"\r\n",
	)
	ada := trust + " --user ada --password hunter2²"

	term.fails("hunter2 \r\n", "user set ada"+admin, "standard input", "ends with a space")
	term.pipe("hunter2²\n", "user set ada"+admin)
	term.pipe("", "topic create sales.eu"+admin)
	term.refuses("produce sales.eu"+ada, "authorization failed")
	term.refuses("user list"+ada, "ACL")
	term.pipe("", "acl add ada --operation read,Write --topic sales.* --group reports"+admin)
	term.pipe("hello\n", "produce sales.eu --sasl-mechanism plain"+ada)
	if got := term.pipe("", "topic list"+trust+" --token "+issuer.Token("ada", nil)); !strings.Contains(
		got,
		"sales.eu",
	) {
		t.Errorf("with a token, the topics are %q", got)
	}
	got := strings.Join(strings.Fields(term.pipe("", "acl list --topic sales.eu --operation write"+admin)), " ")
	const want = "PRINCIPAL PERMISSION OPERATION RESOURCE NAME PATTERN HOST " +
		"User:ada allow write topic sales. prefixed *"
	if got != want {
		t.Errorf("the ACLs are %q, want %q", got, want)
	}
	term.refuses("acl delete ada --topic sales.eu"+admin, "no ACL matches")
	term.refuses("acl delete"+admin, "name a principal or a resource")
	term.refuses("acl add ada --operation reed --cluster"+admin, `"reed" is not an operation`)
	term.refuses("acl add ada --operation read --cluster --host db.example.com"+admin, "would match no client")
	if deleted := term.pipe("", "acl delete User:ada"+admin); strings.Count(deleted, "User:ada") != 4 {
		t.Errorf("deleted %q", deleted)
	}
	term.refuses("user delete adaa"+admin, `did you mean "ada"?`)
	term.pipe("", "user delete ada"+admin)

	term.refuses("topic list"+ada, "refused the SCRAM-SHA-512 login")
	term.refuses(
		"topic list --user ada --password-file "+certtest.WriteFile(t, "password", "hunter2 \r\n"),
		"ends with a space",
	)
	term.refuses("topic list --token hunter2"+trust, "refused the OAUTHBEARER login")
	term.refuses("topic list", "it may want --tls")
	term.refuses("topic list --tls", "is not trusted")
	term.refuses("topic list"+trust, "may want a login")
}

func TestPropertiesFilesWithEachKindOfStore(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	ada := ca.Issue(t, "ada")
	term := terminal{t, brokertest.Start(t, brokertest.Secured("SSL", ca.Issue(t, "broker")), func(c *broker.Config) {
		c.Security.TLS.ClientCA, c.Security.SuperUsers = ca.CertFile, []string{"User:CN=ada,O=Varve"}
	})}
	made := func(data []byte, err error) []byte {
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	file := func(data []byte, err error) string { return certtest.WriteFile(t, "store", string(made(data, err))) }
	inline := func(path string) string {
		return strings.ReplaceAll(string(made(os.ReadFile(path))), "\n", " \\\r\n    ")
	}
	stores := func(trust, keys string) string {
		return fmt.Sprintf(
			"ssl.truststore.location=%s\nssl.truststore.password=hunter2\n"+
				"ssl.keystore.location=%s\nssl.keystore.password=hunter2",
			trust,
			keys,
		)
	}
	jks, jksBytes := keystore.New(), new(bytes.Buffer)
	made(
		nil,
		jks.SetTrustedCertificateEntry(
			"a",
			keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X509", Content: ca.Cert.Raw}},
		),
	)
	made(nil, jks.SetPrivateKeyEntry("b", keystore.PrivateKeyEntry{
		PrivateKey: made(
			x509.MarshalPKCS8PrivateKey(ada.Key),
		), CertificateChain: []keystore.Certificate{{Type: "X509", Content: ada.Cert.Raw}},
	}, []byte("hunter2")))
	made(nil, jks.Store(jksBytes, []byte("hunter2")))
	lockedKey := pem.EncodeToMemory(
		&pem.Block{
			Type:  "ENCRYPTED PRIVATE KEY",
			Bytes: made(pkcs8.MarshalPrivateKey(ada.Key, []byte("hunter2"), nil)),
		},
	)
	p12 := stores(
		file(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.Cert}, "hunter2")),
		file(pkcs12.Modern.Encode(ada.Key, ada.Cert, nil, "hunter2")),
	)
	command := func(text string) string {
		return "user list --command-config " + certtest.WriteFile(
			t,
			"client.properties",
			"security.protocol = ssl \n"+text,
		)
	}

	for _, text := range []string{
		stores(ca.CertFile, ada.BothFile) + "\nssl.endpoint.identification.algorithm=",
		stores(file(jksBytes.Bytes(), nil), file(jksBytes.Bytes(), nil)),
		p12,
		fmt.Sprintf("ssl.truststore.certificates=%s\nssl.keystore.key=%s\nssl.keystore.certificate.chain=%s",
			inline(ca.CertFile), inline(ada.KeyFile), inline(ada.CertFile)),
		fmt.Sprintf("ssl.ca.location=%s\nssl.certificate.location=%s\nssl.key.location=%s\nssl.key.password=hunter2",
			ca.CertFile, ada.CertFile, file(lockedKey, nil)),
	} {
		term.pipe("", command(text))
	}
	term.refuses(command(p12+"x"), "that its password opens")
	term.refuses(
		command(stores(certtest.NewAuthority(t).CertFile, ada.BothFile)+"\nssl.endpoint.identification.algorithm="),
		"is not trusted",
	)
	term.refuses(command("ssl.ca.location="+ca.CertFile), "certificate")
}

func TestHelpShowsNoSecret(t *testing.T) {
	for _, name := range []string{"VARVE_PASSWORD", "VARVE_TOKEN", "VARVE_NEW_PASSWORD", "VARVE_ADMIN_PASSWORD"} {
		t.Setenv(name, "hunter2")
	}
	for _, line := range []string{"user set --help", "serve --help"} {
		var help strings.Builder
		if err := Run(t.Context(), strings.Fields(line), nil, &help, &help); err != nil ||
			!strings.Contains(help.String(), "PASSWORD") ||
			strings.Contains(help.String(), "hunter2") {
			t.Errorf("varve %s: %v\n%s", line, err, help.String())
		}
	}
}

func TestAFirstConnectionSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.refuses("topic list --user ada --password hunter2", "asks for no login")
	term.refuses("topic list --tls", "may not speak TLS")
	secured := terminal{t, brokertest.Start(t, brokertest.Secured("SASL_PLAINTEXT", nil))}
	secured.refuses("topic list --token hunter2", "does not offer OAUTHBEARER")

	secured.broker.Crash()
	secured.refuses("topic list", "no Kafka broker answers")
	line := "topic create t --brokers " + secured.broker.Addr + "," + term.broker.Addr
	if err := runInParallel(t.Context(), strings.Fields(line), nil, io.Discard, io.Discard); err != nil {
		t.Errorf("with the first of two brokers gone: %v", err)
	}
}

// An operator who has only forwarded a port can still set up users and ACLs.
func TestUsersAndACLsNeedNoAdvertisedAddress(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer silent.Close()
	b := brokertest.Start(t, func(c *broker.Config) {
		c.Advertise = []string{silent.Addr().String()}
		c.Security.ACLs, c.Security.SuperUsers = true, []string{"User:ANONYMOUS"}
	})
	for _, line := range []string{"user set ada", "user list", "acl add ada --operation read --topic t", "acl list"} {
		var out strings.Builder
		args := append(strings.Fields(line), "--brokers", b.Addr)
		err := runInParallel(t.Context(), args, strings.NewReader("hunter2\n"), &out, &out)
		if err != nil || !strings.Contains(out.String(), "ada") {
			t.Errorf("varve %s: %v\n%s", line, err, out.String())
		}
	}
}
