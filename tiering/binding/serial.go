package binding

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

const (
	serialPrefix  = Folder + "serial."
	serialVersion = 1
)

func (m Marker) serialKey(serial model.BucketSerial) string {
	return fmt.Sprintf("%s%010d.%020d.%s", serialPrefix, m.Incarnation, serial.Number, serial.Session)
}

func parseSerialKey(key string) (incarnation int64, serial model.BucketSerial, ok bool) {
	var session string
	_, err := fmt.Sscanf(key, serialPrefix+"%d.%d.%s", &incarnation, &serial.Number, &session)
	if err == nil {
		serial.Session, err = uuid.Parse(session)
	}
	return incarnation, serial, err == nil
}

// Broker is where a broker can be asked whether it is serving.
type Broker struct {
	// Place is its quoted host name, and its first listener's address.
	Place       string `json:"place"`
	PeerAddress string `json:"peer_address"`
}

// serialObject is the content of a bucket serial. It lets a restore, which has no database, find the brokers.
type serialObject struct {
	Version int      `json:"version"`
	Brokers []Broker `json:"brokers"`
}

// brokersOf returns the brokers of those sessions that are not stopping.
func brokersOf(sessions []model.OpenedSession) []Broker {
	brokers := []Broker{}
	for _, s := range sessions {
		if !s.Draining {
			brokers = append(brokers, Broker{Place: s.Place, PeerAddress: s.PeerAddress})
		}
	}
	return brokers
}

func encodeBrokers(sessions []model.OpenedSession) []byte {
	object := serialObject{Version: serialVersion, Brokers: brokersOf(sessions)}
	encoded, _ := json.Marshal(object) // Strings and numbers always encode.
	return encoded
}

// lastBrokers returns the brokers that were running when the bucket got its newest serial. After a clean stop of all of
// them, there are none.
func lastBrokers(ctx context.Context, b bucket.Bucket) ([]Broker, error) {
	keys, err := list(ctx, b, serialPrefix, "")
	if err != nil {
		return nil, err
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { _, _, ok := parseSerialKey(key); return !ok })
	if len(keys) == 0 {
		return nil, nil
	}
	key := keys[len(keys)-1]
	encoded, err := b.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	var object serialObject
	err = json.Unmarshal(encoded, &object)
	if object.Version > serialVersion {
		return nil, fmt.Errorf("the serial %q has format version %d, and this Varve reads version %d",
			key, object.Version, serialVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("the serial %q is damaged, so move it out of the bucket: %w", key, err)
	}
	return object.Brokers, nil
}
