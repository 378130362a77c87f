package buckettest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/varvelog/varve/tiering/bucket"
)

func TestHooksFailCallsBeforeAndAfterTheirEffect(t *testing.T) {
	injected := errors.New("injected")
	fail := func(key string) func(context.Context, Call) error {
		return func(_ context.Context, call Call) error {
			if call == (Call{Put, key}) {
				return injected
			}
			return nil
		}
	}
	faulty := Wrap(New(t))
	faulty.Before(fail("refused"))
	faulty.After(fail("unanswered"))
	for _, key := range []string{"refused", "unanswered"} {
		if err := faulty.Put(t.Context(), key, bucket.BytesBody(nil)); !errors.Is(err, injected) {
			t.Errorf("Put(%q) = %v, want the hook's error", key, err)
		}
	}
	var stored []string
	for object, err := range faulty.List(t.Context(), "", "") {
		if err != nil {
			t.Fatal(err)
		}
		stored = append(stored, object.Key)
	}
	if !slices.Equal(stored, []string{"unanswered"}) {
		t.Errorf("the bucket holds %q, want only the upload whose reply was lost", stored)
	}
	if want := []Call{{Put, "refused"}, {Put, "unanswered"}, {List, ""}}; !slices.Equal(faulty.Calls(), want) ||
		faulty.Count(Put) != 2 {
		t.Errorf("calls = %v, want %v", faulty.Calls(), want)
	}
}
