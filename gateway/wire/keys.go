package wire

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/importapi"
)

// IsKafkas reports whether an API is Kafka's, and not one of Varve's own, which kmsg does not know.
func IsKafkas(key kmsg.Key) bool { return importapi.Keys[key.Int16()] == "" }

// NameOf returns the name of an API.
func NameOf(key kmsg.Key) string {
	if IsKafkas(key) {
		return key.Name()
	}
	return importapi.Keys[key.Int16()]
}

// NewRequest returns an empty request of an API.
func NewRequest(key kmsg.Key) kmsg.Request {
	if IsKafkas(key) {
		return key.Request()
	}
	return importapi.NewRequest(key.Int16())
}
