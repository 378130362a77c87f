package console

import (
	"context"
	"errors"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway"
)

// What one page of records may read. It passes each by one fetch at most.
const (
	maxFetches       = 64
	maxFetchedBytes  = 16 << 20
	maxInflatedBytes = 64 << 20
	// fetchesPerStride is the most that one stride backward may take.
	fetchesPerStride = 4
)

// scan reads one page of records. Offsets say little about how many records there
// are: compaction, aborted transactions and markers leave gaps of any length.
type scan struct {
	fetch func(ctx context.Context, offset int64) (gateway.Run, error)
	// wanted is how many records make a page, and room how many bytes of each are kept.
	wanted, room int

	fetches, fetched, inflated int
}

// stretch is all the visible records from offset Base to End, oldest first.
type stretch struct {
	Base, End int64
	Records   []shownRecord
	// Short says that the page's budget ran out before it was full.
	Short bool
}

func (s *scan) spent() bool {
	return s.fetches >= maxFetches || s.fetched >= maxFetchedBytes || s.inflated >= maxInflatedBytes
}

// each fetches once, and calls see with the records below end until it returns false.
func (s *scan) each(ctx context.Context, offset, end int64, see func(record.Record, record.Codec) bool) (gateway.Run, error) {
	run, err := s.fetch(ctx, offset)
	s.fetches, s.fetched = s.fetches+1, s.fetched+run.Bytes
	more := true
	for i, batch := range run.Batches {
		if i > 0 && s.inflated >= maxInflatedBytes {
			run.Next = batch.BaseOffset()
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
	return run, err
}

// forward returns the first page from base on.
func (s *scan) forward(ctx context.Context, base, end int64) (stretch, error) {
	page := stretch{Base: base, End: base}
	for page.End < end && len(page.Records) < s.wanted {
		if page.Short = s.spent(); page.Short {
			break
		}
		run, err := s.each(ctx, page.End, end, func(r record.Record, codec record.Codec) bool {
			if r.Offset >= page.End {
				page.Records = append(page.Records, keep(r, codec, s.room))
			}
			return len(page.Records) < s.wanted
		})
		if err != nil {
			return page, err
		}
		if page.End = min(run.Next, end); len(page.Records) == s.wanted {
			page.End = page.Records[s.wanted-1].Offset + 1
		}
	}
	return page, nil
}

// backward returns the last page before end. A log can only be read forward, so it
// takes strides back, longer after each that it could read and shorter after one that held too much.
func (s *scan) backward(ctx context.Context, base, end int64) (stretch, error) {
	page := stretch{Base: end, End: end}
	for length := int64(1); page.Base > base && len(page.Records) < s.wanted; {
		if page.Short = s.spent(); page.Short {
			break
		}
		length = min(length, page.Base-base)
		stride, err := s.stride(ctx, base, page.Base-length, page.Base, s.wanted-len(page.Records))
		switch {
		case err != nil:
			return page, err
		case stride.Short:
			length = max(1, length/8)
		default:
			page.Base, page.Records, length = stride.Base, append(stride.Records, page.Records...), length*4
		}
	}
	if len(page.Records) == s.wanted {
		page.Base = page.Records[0].Offset
	}
	return page, nil
}

// stride returns the last records from offset to end, up to most. It begins
// earlier, though not before base, if the first batch does.
func (s *scan) stride(ctx context.Context, base, offset, end int64, most int) (stretch, error) {
	got := stretch{Base: offset, End: offset}
	for fetches := 0; got.End < end; fetches++ {
		if got.Short = fetches == fetchesPerStride || s.spent(); got.Short {
			break
		}
		run, err := s.each(ctx, got.End, end, func(r record.Record, codec record.Codec) bool {
			if r.Offset >= base {
				got.Records = append(got.Records[max(0, len(got.Records)+1-most):], keep(r, codec, s.room))
			}
			return true
		})
		if err != nil {
			return got, err
		}
		got.Base, got.End = max(base, min(got.Base, run.Base)), run.Next
	}
	return got, nil
}
