package catalog

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/tiering/bucket"
)

// versionOne is the JSON of a catalog that every later Varve must read.
const versionOne = `{"cluster_id":"11111111-1111-4111-8111-111111111111","incarnation":2,"taken_at":1772323200000,
"topics":[{"id":"22222222-2222-4222-8222-222222222222","name":"orders","overrides":{"retention.ms":"-1"},
           "partitions":[{"log_start":3,"restores":[{"leader_epoch":1048576,"end":7}]}]}],
"offsets":[{"group":"/wA=","topic":"22222222-2222-4222-8222-222222222222","partition":0,"offset":5,"leader_epoch":-1}],
"next_producer_id":9,"max_leader_epoch":1048577,"tiered_ends":{"22222222-2222-4222-8222-222222222222":[8]}}`

// versionTwo is the same for version 2.
const versionTwo = `{"cluster_id":"11111111-1111-4111-8111-111111111111","incarnation":2,"taken_at":1772323200000,
"topics":[{"id":"22222222-2222-4222-8222-222222222222","name":"orders","overrides":{},"partitions":[{"log_start":3}]}],
"next_producer_id":9,"max_leader_epoch":1,"tiered_ends":{"22222222-2222-4222-8222-222222222222":[8]},
"pending_ends":[{"topic":"22222222-2222-4222-8222-222222222222","partition":0,"end":11,"committing":[7]}],"first":true}
{"group":"/wA=","topic":"22222222-2222-4222-8222-222222222222","partition":0,"offset":5,"leader_epoch":-1}
{"group":"Zw==","topic":"22222222-2222-4222-8222-222222222222","partition":0,"offset":9,` +
	`"leader_epoch":1,"metadata":"bQ=="}
`

func TestVersionTwoIsRead(t *testing.T) {
	c, err := Decode(sealAs(2, []byte(versionTwo)))
	if err != nil {
		t.Fatal(err)
	}
	if len(c.Offsets) != 2 || c.Offsets[1].Offset != 9 || string(c.Offsets[1].Metadata) != "m" || !c.First ||
		c.PendingEnds[0].End != 11 || c.PendingEnds[0].Committing[0] != 7 {
		t.Errorf("read %+v", c)
	}
}

func seal(text []byte) []byte { return sealAs(1, text) }

// sealAs returns the object of that version that holds text.
func sealAs(version uint16, text []byte) []byte {
	var object bytes.Buffer
	objectWriter, _ := newObjectWriter(&object, version)
	_, _ = objectWriter.Write(text)
	_ = objectWriter.Close()
	return object.Bytes()
}

func TestVersionOneIsRead(t *testing.T) {
	object := seal([]byte(versionOne))
	c, err := Decode(object)
	if err != nil {
		t.Fatal(err)
	}
	topic, offset := c.Topics[0], c.Offsets[0]
	if hex.EncodeToString(object[:8]) != "5643415400011f8b" || topic.Name != "orders" ||
		topic.Partitions[0].LogStart != 3 || topic.Partitions[0].Restores[0].End != 7 ||
		c.TieredEnds[topic.ID][0] != 8 || string(offset.Group) != "\xff\x00" || offset.Offset != 5 {
		t.Errorf("read %+v from %x", c, object)
	}
}

func TestDamageIsRefused(t *testing.T) {
	object := seal([]byte(versionOne))
	for i := range object {
		flipped := slices.Clone(object)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, object[:i]} {
			if _, err := Decode(damaged); !errors.Is(err, ErrUnreadable) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	object[5] = 3
	for cause, object := range map[string][]byte{
		"format version 3":      object,
		`unknown field "later"`: seal([]byte(`{"later":[]}`)),
		"number of partitions":  seal([]byte(strings.Replace(versionOne, "[8]", "[]", 1))),
	} {
		if _, err := Decode(object); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

// The input is tried as an object, and as the JSON inside a sound one.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(versionOne))
	f.Add([]byte(versionTwo))
	f.Add(seal([]byte(versionOne)))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, object := range [][]byte{input, seal(input)} {
			c, err := Decode(object)
			if err != nil {
				continue
			}
			encoded, err := Encode(c)
			if err != nil {
				t.Fatal(err)
			}
			if again, err := Decode(encoded); err != nil || !slices.Equal(digest(again), digest(c)) {
				t.Fatalf("%+v came back as %+v, %v", c, again, err)
			}
		}
	})
}

func TestWhatMayBeWrittenCanBeFetched(t *testing.T) {
	if maxJSONBytes > bucket.MaxGetBytes {
		t.Errorf("a catalog that compresses badly can pass the %d bytes that a restore fetches", bucket.MaxGetBytes)
	}
}
