package segment

import "github.com/varvelog/varve/base/record"

// The functions in this file search whole batches that have been verified, from a block or from a hot segment.

// Slice returns the batches of data that hold offsets from base to end, as many as fit in maxBytes, and the offset
// after the last of them. With atLeastOne, the first of them is returned whatever its size. full reports that a batch
// was left out because it did not fit.
func Slice(data []byte, base, end int64, maxBytes int, atLeastOne bool) (batches []byte, next int64, full bool) {
	start, stop, next := 0, 0, base
	for rest := data; len(rest) > 0; {
		batch, after, err := record.Next(rest)
		if err != nil || batch.BaseOffset() >= end {
			break
		}
		rest = after
		if batch.EndOffset() <= base {
			start, stop = stop+len(batch), stop+len(batch)
			continue
		}
		if stop-start+len(batch) > maxBytes && (stop > start || !atLeastOne) {
			return data[start:stop], next, true
		}
		stop, next = stop+len(batch), batch.EndOffset()
	}
	return data[start:stop], next, false
}

// Stamp is where one record is, and its timestamp.
type Stamp struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// FirstSince returns the first record of data, from offset base on, whose timestamp is at least timestamp.
func FirstSince(data []byte, base, timestamp int64) (stamp Stamp, found bool, err error) {
	for len(data) > 0 && !found && err == nil {
		var batch record.Batch
		batch, data, err = record.Next(data)
		if err != nil || batch.EndOffset() <= base || batch.MaxTimestamp() < timestamp {
			continue
		}
		err = batch.Each(func(r record.Record) bool {
			stamp = Stamp{r.Offset, r.Timestamp, batch.LeaderEpoch()}
			found = r.Offset >= base && r.Timestamp >= timestamp
			return !found
		})
	}
	return stamp, found, err
}

// MaxTimestamp returns the largest timestamp in data from offset base on, or -1.
func MaxTimestamp(data []byte, base int64) (largest int64, err error) {
	for largest = -1; len(data) > 0 && err == nil; {
		var batch record.Batch
		if batch, data, err = record.Next(data); err != nil || batch.EndOffset() <= base {
			continue
		}
		err = batch.Each(func(r record.Record) bool {
			if r.Offset >= base {
				largest = max(largest, r.Timestamp)
			}
			return true
		})
	}
	return largest, err
}
