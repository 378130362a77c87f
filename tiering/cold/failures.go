package cold

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/varvelog/varve/metadata/model"
)

// maxRetries is how many of its failed reads one fetch tries again. Each may hold a block that the fetch has not
// reserved memory for.
const maxRetries = 16

// failures remembers the offsets at which the last read has failed, each with the time of its last try.
//
// Nothing is read ahead from such an offset. Its consumer cannot take what lies behind it, so that would fill the
// window for as long as the failure lasts, and leave no room for the consumer's other partitions.
type failures struct {
	triedAt *lru.Cache[model.LogOffset, time.Time]
}

func newFailures() failures {
	// The only error is for a size below 1.
	triedAt, _ := lru.New[model.LogOffset, time.Time](maxWants)
	return failures{triedAt}
}

func (s Span) start() model.LogOffset { return model.LogOffset{Partition: s.Partition, Offset: s.Base} }

func (f failures) add(s Span) { f.triedAt.Add(s.start(), time.Now()) }

func (f failures) remove(s Span) { f.triedAt.Remove(s.start()) }

// among returns the positions of the wants whose last read has failed. Those tried longest ago come first.
func (f failures) among(wants []Want) (failing []int) {
	triedAt := map[int]time.Time{}
	for i, w := range wants {
		if at, failed := f.triedAt.Peek(w.start()); failed {
			failing, triedAt[i] = append(failing, i), at
		}
	}
	slices.SortFunc(failing, func(a, b int) int { return triedAt[a].Compare(triedAt[b]) })
	return failing
}
