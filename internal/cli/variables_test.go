package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// withVariables runs check in a subtest whose environment has the NAME=VALUE words, each after VARVE_.
func withVariables(t *testing.T, words string, check func(t *testing.T)) {
	t.Run(strings.SplitN(words, "=", 2)[0], func(t *testing.T) {
		for word := range strings.FieldsSeq(words) {
			name, value, _ := strings.Cut(word, "=")
			t.Setenv("VARVE_"+name, value)
		}
		check(t)
	})
}

func TestTheLineChoosesTheClusterAndTheLogin(t *testing.T) {
	ca := certtest.NewAuthority(t)
	open := newTerminal(t)
	secured := terminal{
		t,
		brokertest.Start(t, brokertest.Secured("SASL_SSL", ca.Issue(t, "broker")), withPlainPassword),
	}
	password := " --user admin --password " + plainPassword
	open.do("topic create in-open")
	secured.do("topic create in-secured --tls-ca " + ca.CertFile + password)
	file := func(lines ...string) string { return certtest.WriteFile(t, "file", strings.Join(lines, "\n")) }
	tls := "security.protocol=SASL_SSL\nssl.ca.location=" + ca.CertFile
	login := "sasl.username=admin\nsasl.password=" + plainPassword
	toOpen := file("bootstrap.servers="+open.broker.Addr, "security.protocol=PLAINTEXT")
	toSecured := file("bootstrap.servers=SASL_SSL://"+secured.broker.Addr, tls, login)
	onlyUser := file("security.protocol=SASL_SSL", "sasl.username=admin")
	reach := "BROKERS=" + secured.broker.Addr + " TLS_CA=" + ca.CertFile

	for _, tc := range []struct{ variables, flags, want string }{
		{"BROKERS=" + open.broker.Addr, "--command-config " + toSecured, "in-secured"},
		{reach + " USER=admin PASSWORD=" + plainPassword, "--command-config " + toOpen, "in-open"},
		{
			"USER=eve PASSWORD_FILE=/missing SASL_MECHANISM=x TOKEN=x TLS=false TLS_CA=/missing",
			"--command-config " + toSecured, "in-secured",
		},
		{"COMMAND_CONFIG=" + toSecured + " TLS=true", "--command-config " + toOpen, "in-open"},
		{"COMMAND_CONFIG=" + toOpen, "-b " + secured.broker.Addr + " --tls-ca " + ca.CertFile + password, "in-secured"},
		{"PASSWORD_FILE=" + file("wrong") + " " + reach, password, "in-secured"},
		{"PASSWORD=wrong USER=admin " + reach, "--password-file " + file(plainPassword), "in-secured"},
		{"TOKEN=wrong SASL_MECHANISM=OAUTHBEARER " + reach, password, "in-secured"},
		{"TLS=false", "-b SASL_SSL://" + secured.broker.Addr + " --tls-ca " + ca.CertFile + password, "in-secured"},
		// Scripts pass an empty file for a cluster without security.
		{"BROKERS=" + secured.broker.Addr, "-b " + open.broker.Addr + " --command-config " + file(), "in-open"},
		{"BROKERS=" + open.broker.Addr + " COMMAND_CONFIG=" + file("client.id=x"), "", "in-open"},
		// The environment supplies what the file leaves out.
		{"PASSWORD=" + plainPassword + " " + reach, "--command-config " + onlyUser, "in-secured"},
	} {
		withVariables(t, tc.variables, func(t *testing.T) {
			topics, _, err := varve(t.Context(), "topic list "+tc.flags)
			if err != nil || !strings.Contains(topics, tc.want) {
				t.Errorf("%s topic list %s: got %q, %v; want %s", tc.variables, tc.flags, topics, err, tc.want)
			}
		})
	}
	withVariables(t, "COMMAND_CONFIG="+toSecured, func(t *testing.T) {
		_, _, err := varve(t.Context(), "topic list --token x")
		mentions(t, fmt.Sprint(err), "OAUTHBEARER")
	})
	withVariables(t, "BROKERS="+open.broker.Addr, func(t *testing.T) {
		for _, empty := range []string{"", file(), file("# Nothing yet.", "client.id=x")} {
			_, _, err := varve(t.Context(), "topic delete in-open --command-config", empty)
			mentions(t, fmt.Sprint(err), "--command-config")
		}
	})
	open.prints("topic list", "TOPIC PARTITIONS in-open 1")
}

func TestTheLineWinsOverAVariableForTheSameThing(t *testing.T) {
	term := newReplayTerminal(t)
	term.do("topic create t -p 2")
	term.pipe(aged(3*time.Hour, time.Hour), "produce t --format json -p 0")
	term.pipe("other", "produce t -p 1")
	term.checkpoint()
	asJSON := term.do("consume t -p 1 --json")
	for _, tc := range []struct{ variables, line, want string }{
		{"FROM=start", "consume t -p 0 --offset 1", "1h0m0s"},
		{"OFFSET=1", "consume t -p 0 --from start", "3h0m0s 1h0m0s"},
		{"PARTITION=0", "consume t -p 1", "other"},
		{"GROUP=g", "consume t -p 1", "other"},
		{"JSON=true", "consume t -p 1 --format text", "other"},
		{"FORMAT=json", "consume t -p 1 --key-separator =", "=other"},
		{"KEY_SEPARATOR=:", "consume t -p 1 --format json", asJSON},
		{"KEY_SEPARATOR=:", "consume t -p 1 --json", asJSON},
		{"KEY_SEPARATOR=:", "consume t -p 1 --format text", ":other"},
		{"TIMEOUT=never", "consume t -p 1 --timeout=30s", "other"},
		{"UNTIL=yesterday", "replay t -p 0 --until-offset 1", "3h0m0s"},
		{"INTO=t CREATE=true", "replay t -p 1 --json", asJSON},
		{"TO=end", "group reset-offsets g --create --topic t -p 0 --offset 1", "TOPIC PARTITION FROM TO t 0 - 1"},
		{"CONFIG=segment.ms=1h", "topic alter t --unset segment.ms", ""},
	} {
		withVariables(t, tc.variables, func(t *testing.T) { terminal{t, term.broker}.prints(tc.line, tc.want) })
	}
}

// failedStart runs serve up to its refusal of the addresses, which comes after it has read every flag.
func failedStart(t *testing.T, flags ...string) (log string, err error) {
	_, log, err = varve(t.Context(), "serve --postgres nonsense --bucket nonsense --listen nonsense", flags...)
	return log, err
}

func TestServeTakesTheSecretThatIsOnItsLine(t *testing.T) {
	t.Setenv("VARVE_ADMIN_PASSWORD_FILE", "/missing")
	if _, err := failedStart(t, "--admin-password", "hunter2"); err == nil || strings.Contains(err.Error(), "-file") {
		t.Errorf("got %v, want a refusal that is not about the password", err)
	}
}

func TestUnknownVariablesArePointedOut(t *testing.T) {
	for name, value := range map[string]string{
		"SERVICE_HOST": "10.0.0.1", "SERVICE_PORT": "9092", "SERVICE_PORT_KAFKA": "9092", "PORT": "tcp://10.0.0.1:9092",
		"PORT_9092_TCP": "tcp://10.0.0.1:9092", "PORT_9092_TCP_ADDR": "10.0.0.1", "PORT_9092_TCP_PROTO": "tcp",
		"PORT_9092_TCP_PORT": "9092", "POSTGRES_SERVICE_HOST": "10.0.0.2", "POSTGRES_PORT": "tcp://10.0.0.2:5432",
		"TEST_BINARY": "varve", "BROKERS": "another command's",
	} {
		t.Setenv("VARVE_"+name, value)
	}
	_, remarks, err := varve(t.Context(), "version")
	must.Succeed(t, err)
	same(t, "remarks", remarks, "")

	t.Setenv("VARVE_ACL", "hunter2")
	_, remarks, err = varve(t.Context(), "version")
	must.Succeed(t, err)
	same(t, "remarks", remarks,
		"Warning: VARVE_ACL is not a variable of Varve, and has no effect; did you mean VARVE_ACLS?\n")

	log, _ := failedStart(t, "--log-format", "json")
	var logged struct{ Level, Variable, Nearest string }
	must.Succeed(t, json.NewDecoder(strings.NewReader(log)).Decode(&logged))
	same(t, "the log", logged.Level+" "+logged.Variable+" "+logged.Nearest, "WARN VARVE_ACL VARVE_ACLS")
}
