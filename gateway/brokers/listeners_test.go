package brokers

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/model"
)

// brokerWith takes listeners such as SSL://a:1. Those with no protocol make a broker of the first release.
func brokerWith(listeners string) *model.Broker {
	b := &model.Broker{Session: uuid.New(), Settings: &model.BrokerSettings{}}
	for listener := range strings.FieldsSeq(listeners) {
		if protocol, address, found := strings.Cut(listener, "://"); found {
			b.Addresses, b.Settings.Protocols = append(b.Addresses, address), append(b.Settings.Protocols, protocol)
		} else {
			b.Addresses, b.Settings = append(b.Addresses, listener), nil
		}
	}
	return b
}

func TestListenersPairWhateverTheirNumberAndOrder(t *testing.T) {
	for name, c := range map[string]struct {
		mine, theirs string
		want         []int
	}{
		"the same":                    {"P://a:1 P://a:2", "P://b:1 P://b:2", []int{0, 1}},
		"ports of their own":          {"P://a:1 P://a:2", "P://a:3 P://a:4", []int{0, 1}},
		"a port in common by chance":  {"P://a:1 P://a:2", "P://b:2 P://b:3", []int{0, 1}},
		"one port for two names":      {"P://a:1 P://outer-a:1", "P://b:1 P://outer-b:1", []int{0, 1}},
		"protocols swapped":           {"P://a:1 S://a:2", "S://b:3 P://b:4", []int{1, 0}},
		"ports swapped":               {"P://a:1 P://a:2", "P://b:2 P://b:1", []int{1, 0}},
		"a shared address moved":      {"P://a:1 P://all:1", "P://ALL:1 P://b:1", []int{1, 0}},
		"the first removed":           {"P://a:1 P://a:2", "P://b:2", []int{-1, 0}},
		"the open one removed":        {"P://a:1 S://a:2", "S://b:3", []int{-1, 0}},
		"one added in front":          {"P://a:1", "S://b:2 P://b:1", []int{1}},
		"another protocol":            {"P://a:1", "S://b:1", []int{-1}},
		"another behind one address":  {"P://all:1", "S://all:1", []int{0}},
		"a broker of the old release": {"P://a:1 S://a:2 S://a:3", "b:4 b:5", []int{0, 1, -1}},
	} {
		mine, theirs := brokerWith(c.mine), brokerWith(c.theirs)
		var got []int
		for position := range mine.Addresses {
			paired := pairListener(mine, theirs, position)
			if got = append(got, paired); paired >= 0 && pairListener(theirs, mine, paired) != position {
				t.Errorf("%s: listener %d does not pair back", name, position)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the listeners pair as %v, want %v", name, got, c.want)
		}
	}
}
