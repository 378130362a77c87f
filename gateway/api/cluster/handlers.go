// Package cluster serves the APIs through which clients find their way: which APIs there are, which brokers, and which
// broker leads each partition and coordinates each group. handlers.go lists them, and each has a file of its own.
package cluster

import (
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/api/topics"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
)

// Handlers is what these APIs use.
type Handlers struct {
	Member  *cluster.Member
	Brokers *brokers.Directory
	// Topics creates the topics that a Metadata request may bring into being.
	Topics     *topics.Handlers
	Statistics metadata.StatisticsStore
	ClusterID  string
	// Advertised is every API of the server, in the order of their keys.
	Advertised []*api.API
}

// APIs lists the APIs, each with its newest version, its authorization rule and its handler.
func (h *Handlers) APIs() []*api.API {
	return []*api.API{
		api.New(5, api.AllowAnyone, h.apiVersions, api.BeforeLogin),
		api.New(13, h.authorizeMetadata, h.metadata),
		api.New(2, authorizeDescribeCluster, h.describeCluster, api.Small),
		api.New(0, authorizeDescribeTopicPartitions, api.Admin(h.describeTopicPartitions)),
		api.New(5, authorizeDescribeLogDirs, api.Admin(h.describeLogDirs), api.FanOut),
		api.New(6, authorizeFindCoordinator, h.findCoordinator),
	}
}
