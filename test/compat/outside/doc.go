// Package outside runs the integration tests of franz-go and kafka-go, from their Go modules, against Varve and against
// Apache Kafka, and compares the outcomes. A difference fails it unless docs/reference/compatibility.md lists it.
//
// The tests dial fixed ports, so each broker runs in a network namespace of its own, which has loopback and nothing
// else. That needs Linux.
package outside
