package gateway

import "time"

// Settings are the choices of an operator that the protocol shows.
type Settings struct {
	AutoCreateTopics  bool
	DefaultPartitions int

	LoginTimeout, FrameTimeout, IdleTimeout time.Duration
}
