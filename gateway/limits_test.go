package gateway_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// limitLines is a broker's log.
type limitLines struct{ brokertest.Log }

func (l *limitLines) await(t *testing.T, limit string) {
	t.Helper()
	brokertest.Eventually(t, "the log names "+limit, func() bool { return l.Has("limit=" + limit + " ") })
}

// awaitClosed checks that the broker closes conn, and names the limit.
func (l *limitLines) awaitClosed(t *testing.T, conn *brokertest.Conn, limit string) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(brokertest.Timeout))
	if n, err := conn.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("past %s the connection is open: read %d bytes, %v", limit, n, err)
	}
	l.await(t, limit)
}

func TestLimitsOnTime(t *testing.T) {
	t.Parallel()
	for limit, tc := range map[string]struct {
		option brokertest.Option
		sent   string
	}{
		"idle-timeout": {func(c *broker.Config) { c.Gateway.IdleTimeout = 100 * time.Millisecond }, ""},
		"frame-timeout": {
			func(c *broker.Config) { c.Gateway.FrameTimeout = 100 * time.Millisecond },
			"\x00\x00\x01\x00" + strings.Repeat("\x00", 20),
		},
		"login-timeout": {func(c *broker.Config) {
			c.Listen, c.Gateway.LoginTimeout = []string{"SASL_PLAINTEXT://127.0.0.1:0"}, 100*time.Millisecond
		}, ""},
	} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			var log limitLines
			conn := brokertest.Start(t, log.Collect, tc.option).Dial()
			if _, err := conn.Write([]byte(tc.sent)); err != nil {
				t.Fatal(err)
			}
			log.awaitClosed(t, conn, limit)
		})
	}
}

func TestLimitOnConnections(t *testing.T) {
	t.Parallel()
	var log limitLines
	b := brokertest.Start(t, log.Collect, func(c *broker.Config) { c.Admission.MaxConnections = 1 })
	first, hello := b.Dial(), new(kmsg.ApiVersionsRequest)
	brokertest.Do[kmsg.Response](first, hello)
	log.awaitClosed(t, b.Dial(), "connections")
	brokertest.Do[kmsg.Response](first, hello)
	_ = first.Close()
	brokertest.Eventually(t, "the place is free again", func() bool {
		next := b.Dial()
		defer next.Close()
		_, _ = next.Write(kmsg.NewRequestFormatter().AppendRequest(nil, hello, 0))
		_, err := next.Read(make([]byte, 1))
		return err == nil
	})
}

func TestLimitsOnRequestsAndCounts(t *testing.T) {
	t.Parallel()
	var log limitLines
	b := brokertest.Start(t, log.Collect)
	conn := b.Dial()
	// This starts an ApiVersions request of 64 KiB and one byte.
	if _, err := conn.Write([]byte("\x00\x01\x00\x01\x00\x12\x00\x00\x00\x00\x00\x00")); err != nil {
		t.Fatal(err)
	}
	log.awaitClosed(t, conn, "frame-size")
	conn = b.Dial()
	conn.Send(&kmsg.DescribeGroupsRequest{Groups: slices.Repeat([]string{""}, 100_001)})
	log.awaitClosed(t, conn, "request-elements")

	b.Exec(`UPDATE pg_class SET reltuples = 1e6 WHERE oid = 'transactions'::regclass`)
	init := &kmsg.InitProducerIDRequest{
		TransactionalID:          new("new"),
		TransactionTimeoutMillis: 1000,
		ProducerID:               -1,
		ProducerEpoch:            -1,
	}
	admin := dialAdmin(t, b)
	admin.want(
		"a new transactional id",
		brokertest.Do[*kmsg.InitProducerIDResponse](admin.conn, init).ErrorCode,
		kerr.PolicyViolation,
	)
	log.await(t, "transactional-ids")

	// Rows of an old layout version count, though the broker never loads them.
	admin.mustCreate("last", 1)
	b.Exec(`
INSERT INTO topics (id, name, overrides, layout_version)
SELECT gen_random_uuid(), 't' || n, '{}', 0 FROM generate_series(2, 50000) n;
INSERT INTO partitions (id, topic_id, index, replay_from) OVERRIDING SYSTEM VALUE
SELECT 1e6, id, 0, 0 FROM topics WHERE name = 't2'`)
	admin.want(
		"a topic too many",
		admin.create(7, kmsg.CreateTopicsRequestTopic{
			Topic: "more", NumPartitions: 1, ReplicationFactor: 1,
		})[0].ErrorCode,
		kerr.PolicyViolation,
	)
	log.await(t, "topics")
}
