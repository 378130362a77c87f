package bench

import (
	"errors"
	"fmt"
)

// The ways in which what was read can differ from what was written.
var (
	errCorrupt  = errors.New("a record's content has changed")
	errRepeated = errors.New("a record is repeated or out of order")
	errLost     = errors.New("records are lost or out of order")
)

// verifier follows one partition, in which each producer's records must come once and in order.
type verifier struct {
	partition int32
	// whole is set if the reading begins before every producer's first record.
	whole bool
	// ours holds this run's producers, whose first records are always read.
	ours map[uint64]bool
	next map[uint64]int64
}

// check takes the next record. It returns the stamp, unless something else wrote the record.
func (v *verifier) check(offset int64, value []byte) (s stamp, stamped bool, err error) {
	s, stamped, intact := readStamp(value)
	if !stamped {
		return s, false, nil
	}
	want, known := v.next[s.producer]
	if !known && !v.whole && !v.ours[s.producer] {
		want = s.sequence
	}
	switch {
	case !intact:
		err = errCorrupt
	case s.partition != v.partition:
		err = fmt.Errorf("%w: it was sent to partition %d", errCorrupt, s.partition)
	case s.sequence < want:
		err = fmt.Errorf("%w: number %d came after number %d", errRepeated, s.sequence, want-1)
	case s.sequence > want:
		err = fmt.Errorf("%w: number %d came in place of number %d", errLost, s.sequence, want)
	}
	if err != nil {
		return s, true, fmt.Errorf("partition %d, offset %d: %w", v.partition, offset, err)
	}
	if v.next == nil {
		v.next = map[uint64]int64{}
	}
	v.next[s.producer] = want + 1
	return s, true, nil
}

// finish checks that the last of a producer's acknowledged records has been read.
func (v *verifier) finish(producer uint64, acknowledged int64) error {
	if read := v.next[producer]; read < acknowledged {
		return fmt.Errorf("partition %d: %w: %d were acknowledged and %d read",
			v.partition, errLost, acknowledged, read)
	}
	return nil
}
