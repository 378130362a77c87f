package brokers

import (
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/model"
)

// Zone returns this broker's zone, or "" if it has none.
func (d *Directory) Zone() string { return d.member.View().Broker(d.member.ID()).Zone }

// CrossesZones reports whether a client's request for that leader would cross zones if it were passed on whole: this
// broker and the leader both have zones, and they differ. The bytes of its records then stay here, and go to or come
// from the bucket. A request that another broker has passed on is served here or nowhere, so it crosses nothing.
func (d *Directory) CrossesZones(c *api.Client, leader *model.Broker) bool {
	return !c.Forwarded && leader != nil && model.DifferentZones(d.Zone(), leader.Zone)
}
