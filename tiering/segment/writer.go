package segment

import (
	"strings"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/model"
)

// WriterOf returns the session that wrote an object. It reports false for a key
// that Keys did not make.
func WriterOf(key string) (model.SessionID, bool) {
	parts := strings.Split(key[strings.LastIndexByte(key, '/')+1:], ".")
	if len(parts) < 3 {
		return model.SessionID{}, false
	}
	session, err := uuid.Parse(parts[len(parts)-3])
	return session, err == nil
}

// DataKeyOf returns the key of an index object's data, and any other key as it is.
func DataKeyOf(key string) string {
	if stem, isIndex := strings.CutSuffix(key, indexSuffix); isIndex {
		return stem + dataSuffix
	}
	return key
}
