// Package connect runs Kafka Connect in distributed mode on real brokers, and restarts both. Its tests need the
// integration build tag.
package connect
