package client

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/record"
)

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

// abortFilter tells, for the batches of one fetch in order, which ones a consumer must not see.
// A producer's batches are aborted from a listed first offset up to its next abort marker (KIP-98).
type abortFilter struct {
	ahead    []abortedTransaction
	aborting map[int64]bool
}

func newAbortFilter(listed []abortedTransaction) *abortFilter {
	slices.SortFunc(listed, func(a, b abortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return &abortFilter{ahead: listed, aborting: map[int64]bool{}}
}

func (f *abortFilter) hides(batch record.Batch) (bool, error) {
	for len(f.ahead) > 0 && f.ahead[0].FirstOffset < batch.EndOffset() {
		f.aborting[f.ahead[0].ProducerID] = true
		f.ahead = f.ahead[1:]
	}
	aborting := batch.IsTransactional() && f.aborting[batch.ProducerID()]
	if !batch.IsControl() {
		return aborting, nil
	}
	if aborting {
		commits, err := batch.MarkerCommits()
		if err != nil {
			return true, err
		}
		f.aborting[batch.ProducerID()] = commits
	}
	return true, nil
}
