package gateway

import "time"

// Settings are the choices of an operator that the protocol shows.
type Settings struct {
	AutoCreateTopics  bool
	DefaultPartitions int
	// DefaultRetentionMs is the retention.ms of a topic that is created without one.
	DefaultRetentionMs int64

	// AdvertisedPorts says, for each listener, how many consecutive ports of its advertised address reach
	// the cluster. Brokers that share the address are listed on different ones. Empty means one each.
	AdvertisedPorts []int

	LoginTimeout, FrameTimeout, IdleTimeout time.Duration
}
