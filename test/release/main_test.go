package release

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/test/harness"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func accepted(t *testing.T, code int16) {
	t.Helper()
	ok(t, kerr.ErrorForCode(code))
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.3000s", what, diff)
	}
}

// deployment is a database and a bucket in a folder. Its brokers want logins and ACLs, and create no user of their own.
type deployment struct {
	*brokertest.Cluster
	t      *testing.T
	folder string
}

const (
	adminUser     = "admin"
	adminPassword = "the administrator's password"
)

func newDeployment(t *testing.T, folder string) *deployment {
	return &deployment{t: t, folder: folder, Cluster: brokertest.NewEmptyCluster(t, func(c *broker.Config) {
		c.Bucket, c.BucketURL = nil, "file://"+folder
		c.Listen, c.Security.ACLs, c.Security.SuperUsers = []string{
			"SASL_PLAINTEXT://127.0.0.1:0",
		}, true, []string{
			"User:" + adminUser,
		}
		// The stored members send no heartbeats, and their offsets may be of any age, so neither must expire.
		c.Groups.SessionTimeout, c.Groups.OffsetRetention = c.Groups.MaxSessionTimeout, century
	})}
}

func asAdmin(b *brokertest.Broker, options ...kgo.Opt) *kgo.Client {
	return b.Client(append(options, kgo.SASL(scram.Auth{User: adminUser, Pass: adminPassword}.AsSha512Mechanism()))...)
}

func dial(t *testing.T, b *brokertest.Broker) *brokertest.Conn {
	t.Helper()
	conn := b.Dial()
	accepted(t, conn.TryLogin(adminUser, adminPassword).ErrorCode)
	return conn
}

// varve runs the binary on the deployment's database and bucket. An error holds all that it said.
func (s *deployment) varve(args ...string) (stdout string, err error) {
	cmd := harness.Command(s.t.Context(), harness.Binary(s.t), args...)
	cmd.Env = append(harness.Env(), "VARVE_POSTGRES="+s.PostgresURL, "VARVE_BUCKET=file://"+s.folder)
	var out, remarks strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &remarks
	if err := cmd.Run(); err != nil {
		return out.String(), fmt.Errorf("varve %s: %w\n%s%s", strings.Join(args, " "), err, &out, &remarks)
	}
	return out.String(), nil
}

func (s *deployment) objects(pattern string) []string {
	return must(filepath.Glob(filepath.Join(s.folder, pattern)))(s.t)
}
