package journal

import (
	"errors"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
)

func TestRacePointerIsNearlyOldEnoughToBeCollected(t *testing.T) {
	for age, want := range map[time.Duration]error{attemptTimeout: nil, maxPointerAge + time.Second: ErrDropped} {
		entry := must.Get(newBuffers(1 << 20)[Small].reserve(t.Context(), recordtest.Values("a"), nil))(t)
		entry.object = &object{key: "key", keyedAt: time.Now().Add(-age)}
		sequenced := false
		q := queued{entry: entry, sequence: func(Entry) (Placement, error) {
			sequenced = true
			return Placement{}, nil
		}}
		if err := q.deliver(); !errors.Is(err, want) || sequenced != (want == nil) {
			t.Errorf("a pointer that is %v old ended with %v, and reached its leader: %v", age, err, sequenced)
		}
	}
}
