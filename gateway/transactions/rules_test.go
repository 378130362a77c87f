package transactions

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/varvelog/varve/metadata/model"
)

func at(epoch int16) model.Producer { return model.Producer{ID: 7, Epoch: epoch} }

// row is producer 7's third transaction.
func row(phase model.Phase, epoch int16, partitions ...int64) model.Transaction {
	return model.Transaction{
		Version:    1,
		Producer:   at(epoch),
		Previous:   model.NoProducer,
		Phase:      phase,
		Serial:     3,
		Partitions: partitions,
	}
}

func after(previous int16, t model.Transaction) model.Transaction {
	t.Previous = at(previous)
	return t
}

func describe(c *change) string {
	if c == nil {
		return "nothing"
	}
	text := fmt.Sprintf("%s #%d by %v after %v", c.Phase, c.Serial, c.Producer, c.Previous)
	if c.Decides {
		text += fmt.Sprint(", markers at ", c.MarkerEpoch)
	}
	if len(c.AddPartitions) > 0 {
		text += fmt.Sprint(", adds ", c.AddPartitions)
	}
	return text
}

func TestRules(t *testing.T) {
	const empty, ongoing = model.PhaseEmpty, model.PhaseOngoing
	const committed, aborted = model.PhaseCommitted, model.PhaseAborted
	unknown, nobody := model.Transaction{
		Producer: model.NoProducer,
		Previous: model.NoProducer,
		Phase:    empty,
	}, model.NoProducer
	rotated := after(lastEpoch, row(committed, 0))
	rotated.Producer.ID = 8
	start := func(claimed model.Producer) rule {
		return func(t model.Transaction) (*change, error) {
			c, _, err := initProducer(t, claimed, 1000)
			return c, err
		}
	}
	join := func(p model.Producer, e Enrolment) rule {
		return func(t model.Transaction) (*change, error) { return enrol(t, p, e) }
	}
	add, write := Enrolment{Partitions: []int64{1, 2}}, Enrolment{Partitions: []int64{1}, MustBeAnnounced: true}
	classic := func(epoch int16, commit bool) rule {
		return func(t model.Transaction) (*change, error) { return endClassic(t, at(epoch), commit) }
	}
	v2 := func(epoch int16, commit bool) rule {
		return func(t model.Transaction) (*change, error) { return endAndBump(t, at(epoch), commit) }
	}
	for name, c := range map[string]struct {
		row  model.Transaction
		rule rule
		want any
	}{
		"init: new id":        {unknown, start(nobody), "empty #0 by {-1 0} after {-1 -1}"},
		"init: expired id":    {unknown, start(at(5)), "empty #0 by {-1 0} after {-1 -1}"},
		"init: successor":     {after(4, row(committed, 5)), start(nobody), "empty #3 by {7 6} after {-1 -1}"},
		"init: same producer": {row(aborted, 5), start(at(5)), "empty #3 by {7 6} after {7 5}"},
		"init: repeated":      {after(5, row(empty, 6)), start(at(5)), "empty #3 by {7 6} after {7 5}"},
		"init: zombie":        {row(empty, 6), start(at(5)), ErrFenced},
		"init: zombie, open":  {row(ongoing, 6, 1), start(at(5)), ErrFenced},
		"init: open": {
			row(ongoing, 5, 1), start(nobody), "aborted #3 by {7 6} after {-1 -1}, markers at 6",
		},
		"init: markers owed": {row(committed, 5, 1), start(nobody), ErrFinishing},
		"init: last epoch":   {row(empty, lastEpoch), start(nobody), "empty #3 by {-1 0} after {-1 -1}"},
		"init: last epoch, open": {
			row(ongoing, lastEpoch, 1), start(nobody), "aborted #3 by {-1 0} after {-1 -1}, markers at 32767",
		},
		"enrol: begins": {
			after(4, row(committed, 5)), join(at(5), add), "ongoing #4 by {7 5} after {-1 -1}, adds [1 2]",
		},
		"enrol: extends": {
			row(ongoing, 5, 2), join(at(5), add), "ongoing #3 by {7 5} after {-1 -1}, adds [1]",
		},
		"enrol: repeat is saved": {row(ongoing, 5, 2, 1), join(at(5), add), "ongoing #3 by {7 5} after {-1 -1}"},
		"enrol: markers owed":    {row(aborted, 5, 1, 2), join(at(5), add), ErrFinishing},
		"enrol: unknown id":      {unknown, join(nobody, add), ErrWrongProducer},
		"enrol: older epoch":     {after(4, row(aborted, 5)), join(at(4), add), ErrFenced},
		"enrol: invented epoch":  {row(empty, 5), join(at(math.MaxInt16), add), ErrFenced},
		"write: announced":       {row(ongoing, 5, 1), join(at(5), write), "nothing"},
		"write: other partition": {row(ongoing, 5, 2), join(at(5), write), ErrNotEnrolled},
		"write: after the end":   {row(committed, 5, 1), join(at(5), write), ErrNotEnrolled},
		"write: offsets": {
			row(ongoing, 5, 1), join(at(5), Enrolment{Offsets: true, MustBeAnnounced: true}), ErrNotEnrolled,
		},
		"classic: commit": {
			row(ongoing, 5, 1), classic(5, true), "committed #3 by {7 5} after {-1 -1}, markers at 5",
		},
		"classic: repeat is saved": {row(aborted, 5, 1), classic(5, false), "aborted #3 by {7 5} after {-1 -1}"},
		"classic: reversed":        {row(aborted, 5), classic(5, true), ErrWrongState},
		"classic: nothing open":    {row(empty, 5), classic(5, false), ErrWrongState},
		"classic: timed out":       {after(5, row(aborted, 6)), classic(5, true), ErrFenced},
		"v2: commit": {
			row(ongoing, 5, 1), v2(5, true), "committed #3 by {7 6} after {7 5}, markers at 6",
		},
		"v2: repeat is saved":   {after(5, row(committed, 6, 1)), v2(5, true), "committed #3 by {7 6} after {7 5}"},
		"v2: reversed":          {after(5, row(committed, 6)), v2(5, false), ErrWrongState},
		"v2: commit of nothing": {after(5, row(committed, 6)), v2(6, true), ErrWrongState},
		"v2: abort of nothing": {
			after(5, row(committed, 6)), v2(6, false), "aborted #3 by {7 7} after {7 6}, markers at 7",
		},
		"v2: abort, markers owed": {after(5, row(committed, 6, 1)), v2(6, false), ErrFinishing},
		"v2: delayed":             {row(ongoing, 6, 1), v2(5, true), ErrFenced},
		"v2: last epoch": {
			row(ongoing, lastEpoch, 1), v2(lastEpoch, true), "committed #3 by {-1 0} after {7 32766}, markers at 32767",
		},
		"v2: last epoch, repeated": {rotated, v2(lastEpoch, true), "committed #3 by {8 0} after {7 32766}"},
	} {
		next, err := c.rule(c.row)
		if want, refused := c.want.(error); refused && (!errors.Is(err, want) || next != nil) ||
			!refused && (err != nil || describe(next) != c.want) {
			t.Errorf("%s: got %s and %v, want %v", name, describe(next), err, c.want)
		}
	}
}
