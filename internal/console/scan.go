package console

import (
	"context"
	"errors"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/inspect"
)

// These bound the work for one page of records. The last fetch may take a page past them.
const (
	maxFetches       = 64
	maxFetchedBytes  = 16 << 20
	maxInflatedBytes = 64 << 20
	// fetchesPerStep is the most fetches that one step of reading backward may take.
	fetchesPerStep = 4
)

// scan reads one page of records. It cannot tell from offsets how many records there are, because compaction, aborted
// transactions and markers leave gaps of any length.
type scan struct {
	fetch func(ctx context.Context, offset int64) (inspect.Fetched, error)
	// wanted is how many records make a page, and keptBytes is how much of each key or value is kept.
	wanted, keptBytes int

	fetches, fetched, inflated int
}

// recordRange is all the visible records from offset Base to End, oldest first.
type recordRange struct {
	Base, End int64
	Records   []shownRecord
	// Short says that the page's budget ran out before it was full.
	Short bool
}

func (s *scan) spent() bool {
	return s.fetches >= maxFetches || s.fetched >= maxFetchedBytes || s.inflated >= maxInflatedBytes
}

// each fetches once, and calls see with the records below end until it returns false.
func (s *scan) each(
	ctx context.Context, offset, end int64, see func(record.Record, record.Codec) bool,
) (inspect.Fetched, error) {
	fetched, err := s.fetch(ctx, offset)
	s.fetches, s.fetched = s.fetches+1, s.fetched+fetched.Bytes
	more := true
	for i, batch := range fetched.Batches {
		if i > 0 && s.inflated >= maxInflatedBytes {
			fetched.Next = batch.BaseOffset()
			break
		}
		if err != nil || !more || batch.BaseOffset() >= end {
			break
		}
		err = errors.Join(ctx.Err(), batch.Each(func(r record.Record) bool {
			s.inflated += len(r.Key) + len(r.Value) + r.HeaderBytes()
			more = r.Offset < end && see(r, batch.Codec())
			return more
		}))
	}
	return fetched, err
}

// forward returns the first page from base on.
func (s *scan) forward(ctx context.Context, base, end int64) (recordRange, error) {
	page := recordRange{Base: base, End: base}
	for page.End < end && len(page.Records) < s.wanted {
		if page.Short = s.spent(); page.Short {
			break
		}
		fetched, err := s.each(ctx, page.End, end, func(r record.Record, codec record.Codec) bool {
			if r.Offset >= page.End {
				page.Records = append(page.Records, keep(r, codec, s.keptBytes))
			}
			return len(page.Records) < s.wanted
		})
		if err != nil {
			return page, err
		}
		if page.End = min(fetched.Next, end); len(page.Records) == s.wanted {
			page.End = page.Records[s.wanted-1].Offset + 1
		}
	}
	return page, nil
}

// backward returns the last page before end. A log can only be read forward, so it steps back and reads up to where it
// was. The step grows after each that it could read whole, and shrinks after one that held too much.
func (s *scan) backward(ctx context.Context, base, end int64) (recordRange, error) {
	page := recordRange{Base: end, End: end}
	for length := int64(1); page.Base > base && len(page.Records) < s.wanted; {
		if page.Short = s.spent(); page.Short {
			break
		}
		length = min(length, page.Base-base)
		step, err := s.lastRecords(ctx, base, page.Base-length, page.Base, s.wanted-len(page.Records))
		switch {
		case err != nil:
			return page, err
		case step.Short:
			length = max(1, length/8)
		default:
			page.Base, page.Records, length = step.Base, append(step.Records, page.Records...), length*4
		}
	}
	if len(page.Records) == s.wanted {
		page.Base = page.Records[0].Offset
	}
	return page, nil
}

// lastRecords returns the last records between offset and end, at most that many. If the first batch begins before
// offset, so does the result, though not before base.
func (s *scan) lastRecords(ctx context.Context, base, offset, end int64, most int) (recordRange, error) {
	got := recordRange{Base: offset, End: offset}
	for fetches := 0; got.End < end; fetches++ {
		if got.Short = fetches == fetchesPerStep || s.spent(); got.Short {
			break
		}
		fetched, err := s.each(ctx, got.End, end, func(r record.Record, codec record.Codec) bool {
			if r.Offset >= base {
				got.Records = append(got.Records[max(0, len(got.Records)+1-most):], keep(r, codec, s.keptBytes))
			}
			return true
		})
		if err != nil {
			return got, err
		}
		got.Base, got.End = max(base, min(got.Base, fetched.Base)), fetched.Next
	}
	return got, nil
}
