package broker

import "github.com/varvelog/varve/metadata/model"

// sharedSettings returns the flags that this broker's session shows to the other brokers.
func (c Config) sharedSettings() *model.BrokerSettings {
	settings := &model.BrokerSettings{
		PeerTLS: c.Security.PeerTLS, InlineRate: c.Log.InlineRate, Lease: c.Lease, GCGrace: c.GCGrace,
	}
	for _, flag := range c.Listen {
		protocol, _ := splitProtocol(flag)
		settings.Protocols = append(settings.Protocols, protocol)
	}
	return settings
}
