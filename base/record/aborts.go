package record

import "slices"

// AbortFilter tells, for the batches of one fetch in order, which ones a consumer must not see. The zero value hides
// only control batches.
type AbortFilter struct {
	// firstOffsets has, by producer id, the aborted transactions whose markers have not come yet.
	firstOffsets map[int64][]int64
}

// Add notes an aborted transaction that the fetch lists. It holds the producer's batches from firstOffset up to its
// next abort marker (KIP-98).
func (f *AbortFilter) Add(producerID, firstOffset int64) {
	if f.firstOffsets == nil {
		f.firstOffsets = map[int64][]int64{}
	}
	f.firstOffsets[producerID] = append(f.firstOffsets[producerID], firstOffset)
}

// Hides reports whether the next batch is a control batch or was aborted.
func (f *AbortFilter) Hides(batch Batch) (bool, error) {
	begun := func(firstOffset int64) bool { return firstOffset < batch.EndOffset() }
	listed := f.firstOffsets[batch.ProducerID()]
	aborted := batch.IsTransactional() && slices.ContainsFunc(listed, begun)
	if !aborted || !batch.IsControl() {
		return aborted || batch.IsControl(), nil
	}
	commits, err := batch.MarkerCommits()
	if err == nil && !commits {
		f.firstOffsets[batch.ProducerID()] = slices.DeleteFunc(listed, begun)
	}
	return true, err
}
