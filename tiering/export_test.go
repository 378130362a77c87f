package tiering

import "time"

// ForgetProducers makes the pass that the log would make at that time.
func (l *Log) ForgetProducers(at time.Time) { l.producerMemory.forget(l.all(), at.UnixMilli()) }
