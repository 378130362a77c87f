package client

import (
	"strings"
	"testing"

	"github.com/varvelog/varve/internal/testkit/certtest"
)

const javaLogin = `# The billing service.
bootstrap.servers=kafka.example.com:9093
security.protocol=SASL_SSL
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    username="ada" \
    password="hunter2 ${é}=#;\\"'";
`

func TestPropertiesAsPeopleWriteThem(t *testing.T) {
	want := Security{TLS: true, Mechanism: "PLAIN", User: "ada", Password: `hunter2 ${é}=#;"'`}
	for name, text := range map[string]string{
		"clean":                 javaLogin,
		"from Windows":          "\ufeff" + strings.ReplaceAll(javaLogin, "\n", "\r\n"),
		"loosely spaced":        strings.NewReplacer("protocol=SASL_SSL", "protocol : sasl_ssl \t", `username="ada"`, "username = 'ada'").Replace(javaLogin),
		"no semicolon or quote": strings.NewReplacer("\";\n", `"`, `"ada"`, "ada").Replace(javaLogin),
		"no mechanism":          strings.Replace(javaLogin, "sasl.mechanism", "! sasl.mechanism", 1),
		"for librdkafka":        "bootstrap.servers=kafka.example.com:9093\nsecurity.protocol=sasl_ssl\nsasl.mechanisms=PLAIN\nsasl.username=ada\nsasl.password=" + want.Password,
	} {
		brokers, got, err := ReadProperties(certtest.WriteFile(t, "client.properties", text))
		if err != nil || got != want || brokers != "kafka.example.com:9093" {
			t.Errorf("%s: got %q, %+v, %v", name, brokers, got, err)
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
		"is not UTF-8":              strings.Replace(javaLogin, "é", "\xe9", 1),
	} {
		_, _, err := ReadProperties(certtest.WriteFile(t, "client.properties", text))
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error that says %q and holds no password", err, says)
		}
	}
}
