package seeds

import (
	"slices"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
)

func played(t *testing.T, one, fresh string) (all []uint64) {
	t.Setenv(oneVariable, one)
	t.Setenv(freshVariable, fresh)
	Run(t, 3, func(_ *testing.T, seed uint64) { all = append(all, seed) })
	return all
}

func TestTheEnvironmentChoosesTheSeeds(t *testing.T) {
	must.Equal(t, "the fixed seeds", []uint64{0, 1, 2}, played(t, "", ""))
	must.Equal(t, "one given seed", []uint64{77}, played(t, "77", "5"))
	fresh := played(t, "", "2")
	if len(fresh) != 2 || fresh[0] < 3 || fresh[1] != fresh[0]+1 || slices.Equal(fresh, played(t, "", "2")) {
		t.Errorf("the fresh seeds are %v, want two consecutive ones that differ from run to run", fresh)
	}
}

func TestABadRequestIsAnError(t *testing.T) {
	for _, c := range []struct{ one, fresh string }{{"x", ""}, {"", "many"}, {"", "0"}} {
		t.Setenv(oneVariable, c.one)
		t.Setenv(freshVariable, c.fresh)
		if _, _, err := choose(0, 3); err == nil {
			t.Errorf("%+v was accepted", c)
		}
	}
}
