package wire

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
)

// advertisedAPIs reads the keys from the list of promised versions, which the gateway's tests keep complete.
func advertisedAPIs(t testing.TB) (keys []kmsg.Key) {
	promised := must.Get(os.ReadFile("../../test/release/promised/apis.txt"))(t)
	for line := range strings.Lines(string(promised)) {
		keys = append(keys, kmsg.Key(must.Get(strconv.Atoi(strings.Fields(line)[0]))(t)))
	}
	return slices.Compact(keys)
}

// fillEverything sets every field of a request, with two items in each array.
func fillEverything(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		if structure, ok := v.Addr().Interface().(interface{ Default() }); ok {
			structure.Default()
		}
		for i := range v.NumField() {
			switch v.Type().Field(i).Name {
			case "Version",
				"UnknownTags",
				"ClusterID",
				"ReplicaState",
				"ReplicaDirectoryID",
				"HighWatermark": // The last four are tagged.
			default:
				if v.Field(i).CanSet() {
					fillEverything(v.Field(i))
				}
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillEverything(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			fillEverything(v.Index(i))
		}
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Uint8:
		v.SetUint(0x77)
	case reflect.Float64:
		v.SetFloat(math.Pi)
	default:
		v.SetInt(0x77)
	}
}

// decodedElements counts the items and the unknown tags of a decoded request.
func decodedElements(v reflect.Value) (n int) {
	switch v.Kind() {
	case reflect.Struct:
		if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
			return tags.Len()
		}
		for _, field := range v.Fields() {
			if field.CanSet() {
				n += decodedElements(field)
			}
		}
	case reflect.Pointer:
		return decodedElements(v.Elem())
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			n += 1 + decodedElements(v.Index(i))
		}
	default:
	}
	return n
}

func emptyRequest(key kmsg.Key, version int16) kmsg.Request {
	req := NewRequest(key)
	req.SetVersion(version)
	return req
}

// fullBody ends in an unknown tag where it can, which a count finds only if it has kept in step.
func fullBody(key kmsg.Key, version int16) []byte {
	req := emptyRequest(key, version)
	fillEverything(reflect.ValueOf(req).Elem())
	req.SetVersion(version)
	if req.IsFlexible() {
		reflect.ValueOf(req).Elem().FieldByName("UnknownTags").Addr().Interface().(*kmsg.Tags).Set(99, nil)
	}
	return req.AppendTo(nil)
}

func TestElementsAreCountedInEveryVersionOfEveryAPI(t *testing.T) {
	for _, key := range advertisedAPIs(t) {
		for version := range NewRequest(key).MaxVersion() + 1 {
			req, body := emptyRequest(key, version), fullBody(key, version)
			counted, err := CountElements(req, body, math.MaxInt)
			if err := errors.Join(err, req.ReadFrom(body)); err != nil {
				t.Fatal(err)
			}
			if want := decodedElements(reflect.ValueOf(req)); counted != want {
				t.Errorf("%s v%d: counted %d elements, and kmsg decodes %d", NameOf(key), version, counted, want)
			}
		}
	}
}

func TestStringAboveKafkasLimitIsMalformed(t *testing.T) {
	for length, want := range map[int]error{math.MaxInt16: nil, math.MaxInt16 + 1: ErrMalformed} {
		group := append(binary.AppendUvarint(nil, uint64(length+1)), make([]byte, length)...)
		if _, err := CountElements(emptyRequest(kmsg.Heartbeat, 4), group, math.MaxInt); !errors.Is(err, want) {
			t.Errorf("%d bytes gave %v", length, err)
		}
	}
}

// FuzzRequest holds that no body makes a decoder allocate more elements than were counted, even if the decoder then
// fails.
func FuzzRequest(f *testing.F) {
	apis := advertisedAPIs(f)
	for i, key := range apis {
		f.Add(uint8(i), uint8(0), fullBody(key, 0))
		f.Add(uint8(i), uint8(NewRequest(key).MaxVersion()), fullBody(key, NewRequest(key).MaxVersion()))
	}
	f.Fuzz(func(t *testing.T, row, version uint8, body []byte) {
		key := apis[int(row)%len(apis)]
		req := emptyRequest(key, int16(version)%(NewRequest(key).MaxVersion()+1))
		counted, _ := CountElements(req, body, math.MaxInt)
		err := req.ReadFrom(body)
		// A decoder that has run out of input may yet record one empty tag.
		slack := 0
		if err != nil {
			slack = 1
		}
		if decoded := decodedElements(reflect.ValueOf(req)); decoded > counted+slack {
			t.Fatalf(
				"%s v%d: counted %d elements, and %d were decoded (%v)",
				NameOf(key),
				req.GetVersion(),
				counted,
				decoded,
				err,
			)
		}
	})
}
