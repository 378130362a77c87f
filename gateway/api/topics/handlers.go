// Package topics serves the APIs that create, change and delete topics, and that read and change their settings.
// handlers.go lists them, and each has a file of its own.
package topics

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
)

// Config is what these APIs use.
type Config struct {
	Member *cluster.Member
	Admin  *cluster.Admin

	AutoCreateTopics   bool
	DefaultPartitions  int
	DefaultRetentionMs int64
}

// Handlers serves the APIs.
type Handlers struct {
	Config
	// deletedAt holds when this broker deleted each topic that no Metadata request has asked for since.
	deletedAt *lru.Cache[string, time.Time]
}

// New returns the handlers.
func New(config Config) *Handlers {
	deletedAt, _ := lru.New[string, time.Time](rememberedDeletions) // The only error is for a size below 1.
	return &Handlers{Config: config, deletedAt: deletedAt}
}

// APIs lists the APIs, each with its newest version, its authorization rule and its handler.
func (h *Handlers) APIs() []*api.API {
	return []*api.API{
		api.New(7, authorizeCreateTopics, api.Admin(h.createTopics)),
		api.New(6, authorizeDeleteTopics, api.Admin(h.deleteTopics)),
		api.New(3, authorizeCreatePartitions, api.Admin(h.createPartitions)),
		api.New(4, authorizeDescribeConfigs, api.Admin(h.describeConfigs)),
		api.New(2, authorizeAlterConfigs, api.Admin(h.alterConfigs)),
		api.New(1, authorizeIncrementalAlterConfigs, api.Admin(h.incrementalAlterConfigs)),
		api.New(1, authorizeListConfigResources, api.Admin(h.listConfigResources)),
		api.New(1, authorizeAlterPartitionReassignments, api.Admin(h.alterPartitionReassignments)),
		api.New(0, authorizeListPartitionReassignments, listPartitionReassignments),
		api.New(2, authorizeElectLeaders, api.Admin(h.electLeaders)),
		api.New(0, authorizeImport, importTimeout(h.importBegin)),
		api.New(0, authorizeImportDescribe, importTimeout(h.importDescribe)),
		api.New(0, authorizeImport, importTimeout(h.importStop)),
		api.New(0, authorizeImport, importTimeout(h.importPromote)),
	}
}

// itemChanges gathers the changes that the items of a request ask for, so that they can be made in one transaction. It
// keeps each item's outcome, in the order of the request.
type itemChanges[Change any] struct {
	outcomes []error
	changes  []Change
	// items has, for each change, the index of its item in outcomes.
	items []int
}

// add records the next item. Its change is to be made only if refusal is nil.
func (c *itemChanges[Change]) add(change Change, refusal error) {
	if refusal == nil {
		c.changes, c.items = append(c.changes, change), append(c.items, len(c.outcomes))
	}
	c.skip(refusal)
}

// skip records the next item, which needs no change.
func (c *itemChanges[Change]) skip(outcome error) { c.outcomes = append(c.outcomes, outcome) }

// finish records the outcome of each change.
func (c *itemChanges[Change]) finish(errs []error) {
	for i, err := range errs {
		c.outcomes[c.items[i]] = err
	}
}
