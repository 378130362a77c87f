// Package inflight overlaps slow calls and keeps their results in order.
package inflight

import (
	"context"
	"iter"
	"sync"
)

// Result is what one call made of its input.
type Result[In, Out any] struct {
	In  In
	Out Out
	Err error
}

// Map calls fn on up to width inputs at once, and yields the results in the order of the inputs. The inputs are read on
// the caller's goroutine, and every call has returned by the time that the loop over the results ends.
func Map[In, Out any](
	ctx context.Context, width int, inputs iter.Seq[In], fn func(context.Context, In) (Out, error),
) iter.Seq[Result[In, Out]] {
	return func(yield func(Result[In, Out]) bool) {
		var calls sync.WaitGroup
		defer calls.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		window := make(chan chan Result[In, Out], width)
		for in := range inputs {
			done := make(chan Result[In, Out], 1)
			calls.Go(func() {
				out, err := fn(ctx, in)
				done <- Result[In, Out]{in, out, err}
			})
			if window <- done; len(window) == width && !yield(<-<-window) {
				return
			}
		}
		for len(window) > 0 && yield(<-<-window) {
		}
	}
}
