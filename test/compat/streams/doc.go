// Package streams runs a Kafka Streams application under exactly_once_v2 on real brokers, and kills both. Its tests
// need the integration build tag.
package streams
