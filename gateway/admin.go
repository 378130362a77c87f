package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// maxPartitions bounds a topic, and what one request may create.
const maxPartitions = 10_000

// Old clients send a timeout of 0 to mean "do not wait for leaders", not "fail".
const (
	minAdminTimeout = 10 * time.Second
	maxAdminTimeout = time.Minute
)

func namedTwice(what, name string) error {
	return refuse(kerr.InvalidRequest, "the request names %s %.250q more than once", what, name)
}

// adminOutcome turns the result of one item into its error code and message.
// A timeout is the code that says "may or may not have happened".
func adminOutcome(err error) (int16, *string) {
	return errorCode(err, kerr.RequestTimedOut), errorMessage(err)
}

func adminContext(ctx context.Context, timeoutMillis int32) (context.Context, context.CancelFunc) {
	timeout := time.Duration(timeoutMillis) * time.Millisecond
	return context.WithTimeout(ctx, min(max(timeout, minAdminTimeout), maxAdminTimeout))
}

// distinct returns the first item with each key, and the keys that more than
// one item has.
func distinct[T any, K comparable](items []T, key func(T) K) (first []T, repeated map[K]bool) {
	repeated = map[K]bool{}
	for _, item := range items {
		k := key(item)
		_, seen := repeated[k]
		if repeated[k] = seen; !seen {
			first = append(first, item)
		}
	}
	return first, repeated
}

// itemChanges gathers the changes that the items of a request ask for, so that
// they can be made together, and keeps each item's outcome.
type itemChanges[Change any] struct {
	outcomes []error
	changes  []Change
	// items has the place in outcomes of each of changes.
	items []int
}

// add takes the next item. Its change is made only if refusal is nil.
func (c *itemChanges[Change]) add(change Change, refusal error) {
	if refusal == nil {
		c.changes, c.items = append(c.changes, change), append(c.items, len(c.outcomes))
	}
	c.settle(refusal)
}

// settle takes the next item, which needs no change.
func (c *itemChanges[Change]) settle(outcome error) { c.outcomes = append(c.outcomes, outcome) }

// finish takes an error or nil for each of the changes.
func (c *itemChanges[Change]) finish(errs []error) {
	for i, err := range errs {
		c.outcomes[c.items[i]] = err
	}
}

func hasNode(view *cluster.View, node int32) bool {
	return slices.ContainsFunc(view.Brokers, func(b model.Broker) bool { return b.NodeID == node })
}

func topicNamed(view *cluster.View, name string) (*model.Topic, error) {
	if topic := view.Topic(name); topic != nil {
		return topic, nil
	}
	return nil, refuse(kerr.UnknownTopicOrPartition, "topic %.250q does not exist", name)
}

func checkTopicName(name string) error {
	if err := topicconfig.ValidateName(name); err != nil {
		return refuse(kerr.InvalidTopicException, "%v", err)
	}
	return nil
}

func checkOverrides(overrides map[string]string) error {
	if err := topicconfig.Validate(overrides); err != nil {
		return refuse(kerr.InvalidConfig, "%v", err)
	}
	return nil
}
