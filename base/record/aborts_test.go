package record

import "testing"

func TestAbortFilter(t *testing.T) {
	data := func(producerID int64, transactional bool) Batch {
		batch, err := Build(None, Producer{ID: producerID, Transactional: transactional}, Entry{})
		if err != nil {
			t.Fatal(err)
		}
		return batch
	}
	var filter AbortFilter
	filter.Add(1, 9)
	filter.Add(1, 2)
	for offset, step := range []struct {
		name   string
		batch  Batch
		hidden bool
	}{
		0:  {"before the listed offset", data(1, true), false},
		1:  {"its commit marker", Marker(1, 0, true, 0), true},
		2:  {"the first aborted batch", data(1, true), true},
		3:  {"another producer", data(2, true), false},
		4:  {"another producer's abort marker", Marker(2, 0, false, 0), true},
		5:  {"a commit marker, which ends no abort", Marker(1, 0, true, 0), true},
		6:  {"still aborted", data(1, true), true},
		7:  {"the abort marker", Marker(1, 0, false, 0), true},
		8:  {"between two aborts", data(1, true), false},
		9:  {"the second abort", data(1, true), true},
		10: {"outside the transaction", data(1, false), false},
	} {
		be.PutUint64(step.batch, uint64(offset))
		if hidden, err := filter.Hides(step.batch); hidden != step.hidden || err != nil {
			t.Errorf("%s: hidden is %v, with error %v", step.name, hidden, err)
		}
	}
}
