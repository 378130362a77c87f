//go:build integration

package clients

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/test/harness"
)

const (
	password     = "sharp-pencil"
	oauthPackage = "org.apache.kafka.common.security.oauthbearer."
)

// securedCluster is two brokers that check ACLs. The observer uses their plain listener, as a super user.
type securedCluster struct {
	plain string
	// direct and balanced are listeners that ask for SASL over TLS. mutual asks for a client certificate.
	direct, balanced, mutual string
	ca                       *certtest.Identity
	issuer                   *certtest.Issuer
}

func startSecured(t *testing.T) securedCluster {
	c := securedCluster{ca: certtest.NewAuthority(t), issuer: certtest.StartIssuer(t)}
	id, balancer := c.ca.Issue(t, "broker"), harness.NewBalancer(t)
	varve := harness.StartServices(t, harness.Options{Flags: []string{
		"--tls-cert", id.CertFile, "--tls-key", id.KeyFile, "--tls-client-ca", c.ca.CertFile,
		"--oauth-jwks-url", c.issuer.URL, "--oauth-issuer", c.issuer.URL, "--oauth-audience", certtest.Audience,
		"--admin-password-file", certtest.WriteFile(t, "password", password+"\n"),
		"--acls", "--super-user", "User:ANONYMOUS", "--lease", "20s",
	}})
	var behind []*harness.Broker
	for range 2 {
		c.direct, c.mutual = harness.FreeAddr(t), harness.FreeAddr(t)
		shared := harness.FreeAddr(t)
		b := varve.NewBroker("--listen", "SASL_SSL://"+c.direct, "--listen", "SSL://"+c.mutual,
			"--listen", "SASL_SSL://"+shared)
		for _, addr := range []string{b.Addr, c.direct, c.mutual, balancer.Addr} {
			b.Args = append(b.Args, "--advertise", strings.Replace(addr, "127.0.0.1", "localhost", 1))
		}
		b.Start()
		c.plain, behind = b.Addr, append(behind, &harness.Broker{Addr: shared, HTTPAddr: b.HTTPAddr})
	}
	balancer.Start(behind...)
	c.balanced = balancer.Addr
	return c
}

func (c securedCluster) javaTLS(protocol string, more Settings) Settings {
	settings := Settings{
		"security.protocol":       protocol,
		"ssl.truststore.type":     "PEM",
		"ssl.truststore.location": c.ca.CertFile,
	}
	maps.Copy(settings, more)
	return settings
}

// login returns the settings with which the named client logs in over TLS.
func (c securedCluster) login(t *testing.T, client, mechanism, user string) Settings {
	switch client {
	case "java":
		module := "scram.ScramLoginModule"
		if mechanism == "PLAIN" {
			module = "plain.PlainLoginModule"
		}
		return c.javaTLS("SASL_SSL", Settings{
			"sasl.mechanism": mechanism,
			"sasl.jaas.config": fmt.Sprintf("org.apache.kafka.common.security.%s required username=%q password=%q;",
				module, user, password),
		})
	case "kafka-python":
		return Settings{
			"security_protocol": "SASL_SSL", "ssl_cafile": c.ca.CertFile,
			"sasl_mechanism": mechanism, "sasl_plain_username": user, "sasl_plain_password": password,
		}
	case "kafkajs":
		ca, err := os.ReadFile(c.ca.CertFile)
		if err != nil {
			t.Fatal(err)
		}
		return Settings{
			"ssl": fmt.Sprintf(`{"ca":%q}`, ca),
			"sasl": fmt.Sprintf(`{"mechanism":%q,"username":%q,"password":%q}`, strings.ToLower(mechanism), user,
				password),
		}
	default:
		return Settings{
			"security.protocol": "SASL_SSL", "ssl.ca.location": c.ca.CertFile,
			"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password,
		}
	}
}

// manage has Kafka's own tools create the user ada, and let her and two other principals use the topics "open-*".
func (c securedCluster) manage(t *testing.T) {
	file := certtest.WriteFile(t, "admin.properties",
		strings.Join(c.login(t, "java", "SCRAM-SHA-512", "admin").pairs(""), "\n"))
	tool := func(t *testing.T, class string, args ...string) string {
		return strings.Join(
			RunTool(t, class, append(args, "--bootstrap-server", c.balanced, "--command-config", file)...),
			"\n",
		)
	}
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		tool(t, "ConfigCommand", "--alter", "--user", "ada", "--add-config", mechanism+"=[password="+password+"]")
	}
	tool(t, "AclCommand", "--add", "--allow-principal", "User:ada", "--allow-principal", "User:CN=carol,O=Varve",
		"--allow-principal", "User:tom", "--operation", "Read", "--operation", "Write", "--topic", "open-",
		"--resource-pattern-type", "prefixed")
	// KafkaJS reads only in a group.
	tool(t, "AclCommand", "--add", "--allow-principal", "User:ada", "--operation", "Read", "--group", "*")
	t.Run("tools", func(t *testing.T) {
		t.Parallel()
		tool(t, "AclCommand", "--remove", "--force", "--allow-principal", "User:tom", "--operation", "Read",
			"--topic", "open-", "--resource-pattern-type", "prefixed")
		listed := tool(t, "AclCommand", "--list", "--topic", "open-1", "--resource-pattern-type", "match")
		if strings.Count(listed, "principal=") != 5 ||
			!strings.Contains(listed, "principal=User:tom, host=*, operation=WRITE") {
			t.Errorf("the ACLs are listed as:\n%s", listed)
		}
		tool(t, "ConfigCommand", "--alter", "--user", "ada", "--add-config", "producer_byte_rate=50000000")
		described := tool(t, "ConfigCommand", "--describe", "--user", "ada")
		if !strings.Contains(described, "SCRAM-SHA-512=iterations=4096") ||
			!strings.Contains(described, "producer_byte_rate=") {
			t.Errorf("ada is described as:\n%s", described)
		}
	})
}

func TestLogins(t *testing.T) {
	c := startSecured(t)
	c.manage(t)
	for _, client := range All() {
		if !slices.Contains([]string{"java", "kcat", "kafka-python", "kafkajs", "franz-go", "sarama", "kafka-go"},
			client.Name) {
			continue
		}
		// The client writes one record through each way of logging in, and the observer must see it.
		type way struct {
			name, addr string
			settings   Settings
		}
		ways := []way{
			{"PLAIN", c.direct, c.login(t, client.Name, "PLAIN", "ada")},
			{"SCRAM-SHA-256", c.direct, c.login(t, client.Name, "SCRAM-SHA-256", "ada")},
			{"PLAIN behind one address", c.balanced, c.login(t, client.Name, "PLAIN", "ada")},
			{"SCRAM-SHA-512 behind one address", c.balanced, c.login(t, client.Name, "SCRAM-SHA-512", "ada")},
		}
		if client.Name == "java" {
			tokenURL := "file://" + certtest.WriteFile(t, "token", c.issuer.Token("tom", nil))
			t.Setenv("JDK_JAVA_OPTIONS", "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+tokenURL)
			ways = append(
				ways,
				way{
					"certificate",
					c.mutual,
					c.javaTLS("SSL",
						Settings{"ssl.keystore.type": "PEM", "ssl.keystore.location": c.ca.Issue(t, "carol").BothFile}),
				},
				way{"token", c.balanced, c.javaTLS("SASL_SSL", Settings{
					"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": tokenURL,
					"sasl.jaas.config":                  oauthPackage + "OAuthBearerLoginModule required;",
					"sasl.login.callback.handler.class": oauthPackage + "OAuthBearerLoginCallbackHandler",
				})},
			)
		}
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			o := observe(t, c.plain, "open-"+client.Name, nil)
			var written []Record
			for _, w := range ways {
				client.Install(t, strings.Replace(w.addr, "127.0.0.1", "localhost", 1), w.settings).
					Produce(t, o.topic, "", "", []string{w.name + "\tvalue"})
				written = append(written, asPrinted(o.next(t, 1))...)
			}
			Sort(written)
			requireEqual(t, "records", written, client.Install(t, c.balanced, ways[3].settings).Read(t, o.topic))
		})
	}
}
