//go:build integration

package differential

import (
	"fmt"
	"hash/crc32"
	"net"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// masks turns responses into trees in which ids, addresses and times are replaced by placeholders. An id keeps its
// placeholder for the whole run, so the comparison still sees whether two answers name the same thing.
type masks struct {
	broker *broker
	ids    map[any]string
	counts map[string]int
}

func newMasks(b *broker) *masks {
	m := &masks{broker: b, ids: map[any]string{}, counts: map[string]int{}}
	for _, shared := range []topic{b.sample, b.marker.topic} {
		if shared.name != "" {
			m.standIn(shared.id, "id of "+shared.name)
		}
	}
	return m
}

func (m *masks) standIn(id any, kind string) string {
	if _, ok := m.ids[id]; !ok {
		m.counts[kind]++
		m.ids[id] = fmt.Sprintf("<%s #%d>", kind, m.counts[kind])
	}
	return m.ids[id]
}

func (m *masks) response(resp kmsg.Response) tree {
	if m.broker.receiverNode != 0 {
		m.broker.withoutReceiver(resp)
	}
	body := m.fields(reflect.ValueOf(resp).Elem())
	body[connectionField] = "open"
	return body
}

func (m *masks) fields(v reflect.Value) tree {
	if id, name := v.FieldByName("TopicID"), reflect.Indirect(v.FieldByName("Topic")); id.IsValid() && name.IsValid() {
		if !id.IsZero() && !name.IsZero() {
			m.standIn(id.Interface(), "id of "+name.String())
		}
	}
	t := tree{}
	for i := range v.NumField() {
		switch name := v.Type().Field(i).Name; name {
		case "Version", "UnknownTags":
		case "ErrorMessage": // Each broker has its own words.
		default:
			t["."+name] = m.value(name, v.Field(i))
		}
	}
	return t
}

func (m *masks) value(field string, v reflect.Value) any {
	if (v.Kind() == reflect.Pointer || v.Kind() == reflect.Slice) && v.IsNil() {
		if v.Kind() == reflect.Slice && !nullable[field] {
			return tree{}
		}
		return "null"
	}
	switch v = reflect.Indirect(v); x := v.Interface().(type) {
	case []byte:
		if field == "RecordBatches" {
			return m.batches(x)
		}
		return fmt.Sprintf("%q", x)
	case [16]byte:
		if standIn, ok := m.ids[x]; ok {
			return standIn
		}
		return fmt.Sprintf("%x", x)
	case string:
		return m.text(field, x)
	case bool:
		return strconv.FormatBool(x)
	case float64:
		return fmt.Sprint(x)
	}
	switch v.Kind() {
	case reflect.Struct:
		return m.fields(v)
	case reflect.Slice:
		return m.list(field, v)
	default:
		return m.number(field, v.Int())
	}
}

// nullable names the lists and byte strings for which null means something other than empty.
var nullable = map[string]bool{
	"RecordBatches": true, "AbortedTransactions": true, "MemberAssignment": true, "ProtocolMetadata": true,
}

// keyFields are the fields that identify an element of a list, best first.
var keyFields = []string{
	"Name", "ResourceName", "Topic", "TopicID", "Partition", "Group", "Key", "MemberID", "ApiKey", "RelativeOffset",
	"TransactionalID",
}

// list turns a list into a tree whose keys say what each element describes, since the protocol leaves their order open.
// Elements that have no such key, or share one, are keyed by position.
func (m *masks) list(field string, v reflect.Value) tree {
	t := tree{}
	for i := range v.Len() {
		element := m.value(field, v.Index(i))
		key := strconv.Itoa(i)
		switch element := element.(type) {
		case string:
			key = element
		case tree:
			for _, name := range keyFields {
				if id, ok := element["."+name].(string); ok && id != `""` && id != "null" {
					key = id
					break
				}
			}
			if kind, ok := element[".Type"].(string); ok {
				key += " of type " + kind
			}
		}
		for t["("+key+")"] != nil {
			key += "'"
		}
		t["("+key+")"] = element
	}
	return t
}

func (m *masks) text(field, s string) string {
	host, _, _ := net.SplitHostPort(m.broker.addr)
	// The member ids that cases choose are short. Those that a broker generates hold a UUID, and so are longer than
	// this.
	const generatedLength = 20
	switch {
	case s == "":
		return `""`
	case field == "Documentation", field == "Dir":
		return "<text>"
	case field == "Host" && strings.EqualFold(s, host):
		return "<host>"
	case field == "Rack" && s == leaderZone:
		return "null" // Kafka's node has no rack.
	case field == "ClusterID" && s == m.broker.clusterID:
		return "<cluster>"
	case (field == "ResourceName" || field == "Name") && s == m.broker.nodeName():
		return "<node>"
	case (field == "MemberID" || field == "LeaderID") && len(s) >= generatedLength:
		return m.standIn(s, "member")
	}
	return s
}

func (m *masks) number(field string, n int64) string {
	switch field {
	case "ErrorCode", "ConfigErrorCode":
		if n == 0 {
			return noError
		}
		return kerr.TypedErrorForCode(int16(n)).Message
	case "ApiKey":
		return kmsg.NameForKey(int16(n))
	case "NodeID", "Leader", "LeaderID", "ControllerID", "Replicas", "ISR":
		if n == int64(m.broker.node) {
			return "<node>"
		}
	case "Port":
		if port := fmt.Sprint(":", n); strings.HasSuffix(m.broker.addr, port) ||
			strings.HasSuffix(m.broker.loginAddr, port) {
			return "<port>"
		}
	case "ProducerID":
		if n >= 0 {
			return m.standIn(n, "producer")
		}
	case "Timestamp", "LogAppendTime", "FirstTimestamp", "MaxTimestamp", "StartTimestamp", "LastTimestamp":
		if time.Since(time.UnixMilli(n)).Abs() < 10*time.Minute {
			return "<now>"
		}
	}
	return strconv.FormatInt(n, 10)
}

// batches decodes record batches, so that the ids and times in them are masked too. The protocol lets an answer end
// with part of a batch. Clients drop that part, and so does this.
func (m *masks) batches(data []byte) tree {
	t := tree{}
	for {
		var batch kmsg.RecordBatch
		if batch.ReadFrom(data) != nil {
			return t
		}
		size := lengthEnd + int(batch.Length)
		fields := m.fields(reflect.ValueOf(batch))
		fields[".CRC"] = fmt.Sprint("correct: ", uint32(batch.CRC) == crc32.Checksum(data[crcEnd:size], castagnoli))
		t[fmt.Sprintf("(%d)", batch.FirstOffset)] = fields
		data = data[size:]
	}
}

func (b *broker) nodeName() string { return strconv.Itoa(int(b.node)) }
