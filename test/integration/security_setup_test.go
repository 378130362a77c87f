package integration

import (
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

type acl = kmsg.CreateACLsRequestCreation

var withSASL = brokertest.Secured("SASL_PLAINTEXT", nil)

// codesIn returns every error code of a response but 0.
func codesIn(value any) (codes []int16) {
	switch v := reflect.Indirect(reflect.ValueOf(value)); v.Kind() {
	case reflect.Struct:
		if code := v.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
			codes = append(codes, int16(code.Int()))
		}
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				codes = append(codes, codesIn(v.Field(i).Interface())...)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, codesIn(v.Index(i).Interface())...)
		}
	default:
	}
	return codes
}

func denied(resp kmsg.Response) bool {
	return slices.ContainsFunc(codesIn(resp),
		func(code int16) bool { return code == 29 || code == 30 || code == 31 || code == 53 })
}

func do(conn *brokertest.Conn, req kmsg.Request) kmsg.Response {
	return brokertest.Do[kmsg.Response](conn, req)
}

func succeed(t *testing.T, conn *brokertest.Conn, req kmsg.Request) kmsg.Response {
	t.Helper()
	resp := do(conn, req)
	if codes := codesIn(resp); len(codes) > 0 {
		t.Fatalf("%s gave the errors %v", kmsg.NameForKey(req.Key()), codes)
	}
	return resp
}

func createUsers(t *testing.T, admin *brokertest.Conn, users ...string) {
	t.Helper()
	req, err := rights.CreateUsers(users...)
	must.Succeed(t, err)
	succeed(t, admin, req)
}

func grant(t *testing.T, admin *brokertest.Conn, acls ...acl) {
	t.Helper()
	succeed(t, admin, &kmsg.CreateACLsRequest{Version: 3, Creations: acls})
}

func mustCreateTopic(t *testing.T, admin *brokertest.Conn, name string, partitions int32) [16]byte {
	t.Helper()
	req := &kmsg.CreateTopicsRequest{
		Version: 7,
		Topics:  []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}},
	}
	return succeed(t, admin, req).(*kmsg.CreateTopicsResponse).Topics[0].TopicID
}

func closedAfter(conn *brokertest.Conn, req kmsg.Request) bool {
	_, _ = conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 0)) // It may be closed already.
	_, err := conn.Receive(req)
	return err != nil && !os.IsTimeout(err)
}

func awaitLine(t *testing.T, log *brokertest.Log, parts ...string) {
	t.Helper()
	brokertest.Eventually(t, "the log says "+parts[0], func() bool { return log.Has(parts...) })
}
