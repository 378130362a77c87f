// Package protocol checks, on bare connections to brokers in the test's process,
// what Kafka's clients expect of the APIs that write and read the log.
package protocol
