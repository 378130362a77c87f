package client

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/certtest"
)

const javaLogin = `# The billing service.
bootstrap.servers=kafka.example.com:9093
security.protocol=SASL_SSL
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    username="ada" \
    password="hunter2 ${é}=#;\\"'";
`

// withPassword returns javaLogin with another password.
func withPassword(text string) string {
	before, _, _ := strings.Cut(javaLogin, "hunter2")
	return before + text + "\";\n"
}

func TestPropertiesAsPeopleWriteThem(t *testing.T) {
	want := Security{TLS: true, Mechanism: "PLAIN", User: "ada", Password: `hunter2 ${é}=#;"'`}
	t.Setenv("KAFKA_PASSWORD", want.Password)
	t.Setenv("KAFKA_HOST", "kafka.example.com")
	t.Setenv("KAFKA_JAAS", `PlainLoginModule required username="ada" password="hunter2 ${é}=#;\"'";`)
	secrets := certtest.WriteFile(t, "secrets.properties", "kafka.password="+want.Password)
	mounted := filepath.Dir(certtest.WriteFile(t, "password", want.Password+"\n"))
	for name, text := range map[string]string{
		"in ISO-8859-1":   "# Caf\xe9\n" + strings.Replace(javaLogin, "é", "\xe9", 1),
		"lines of spaces": " \t\n" + strings.ReplaceAll(javaLogin, "\ns", "\n  \t \ns") + "   ",
		"with a protocol": strings.Replace(javaLogin, "=kafka.", "=SASL_SSL://kafka.", 1),
		"with a listener": strings.Replace(javaLogin, "=kafka.", "=EXTERNAL://kafka.", 1),
		"only that protocol": strings.NewReplacer("=kafka.", "=sasl_ssl://kafka.", "security.pro", "#").
			Replace(javaLogin),
		"from variables":  withPassword("${env:KAFKA_PASSWORD}") + "bootstrap.servers=${env:KAFKA_HOST}:9093",
		"an entry in one": javaLogin + "sasl.jaas.config=${env:KAFKA_JAAS}",
		"from a file":     withPassword("${file:" + secrets + ":kafka.password}"),
		"from a folder":   withPassword("${directory:" + mounted + ":password}"),
		"a provider's alias": withPassword("${e:KAFKA_PASSWORD}") + "config.providers=e\n" +
			"config.providers.e.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider",
		"an ignored reference": javaLogin + "client.id=${env:KAFKA_UNSET}",
		"clean":                javaLogin,
		"from Windows":         "\ufeff" + strings.ReplaceAll(javaLogin, "\n", "\r\n"),
		"loosely spaced": strings.NewReplacer("protocol=SASL_SSL", "protocol : sasl_ssl \t",
			`username="ada"`, "username = 'ada'").Replace(javaLogin),
		"no semicolon or quote": strings.NewReplacer("\";\n", `"`, `"ada"`, "ada").Replace(javaLogin),
		"no mechanism":          strings.Replace(javaLogin, "sasl.mechanism", "! sasl.mechanism", 1),
		"for librdkafka": "bootstrap.servers=kafka.example.com:9093\nsecurity.protocol=sasl_ssl\n" +
			"sasl.mechanisms=PLAIN\nsasl.username=ada\nsasl.password=" + want.Password,
	} {
		got, err := ReadProperties(certtest.WriteFile(t, "client.properties", text))
		if err != nil || got != (Properties{Brokers: "kafka.example.com:9093", Protocol: "SASL_SSL", Security: want}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestPropertiesThatAreRefusedWithTheCause(t *testing.T) {
	for says, text := range map[string]string{
		"no security.protocol":      strings.Replace(javaLogin, "security.protocol", "#", 1),
		"with no quotes":            strings.Replace(javaLogin, "SASL_SSL", `"SASL_SSL"`, 1),
		"with straight quotes":      strings.Replace(javaLogin, `"ada"`, "“ada”", 1),
		"backslash at the very end": strings.Replace(javaLogin, "required \\", "required \\ ", 1),
		"as in a Windows path":      javaLogin + `ssl.truststore.location=C:\users\ada\trust.jks`,
		"is not text":               strings.Join(strings.Split(javaLogin, ""), "\x00"),
		`"KAFKA_UNSET" is not set`:  withPassword("${env:KAFKA_UNSET}"),
		"nothing fills in":          withPassword("${hunter2}"),
		"works only in Java":        withPassword("${vault:kafka}") + "config.providers.vault.class=example.Vault",
	} {
		_, err := ReadProperties(certtest.WriteFile(t, "client.properties", text))
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error that says %q and holds no password", err, says)
		}
	}
}
