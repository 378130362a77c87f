// Package integration tests Varve through the Kafka protocol, on brokers that run in the test's own process. It needs
// no build tag, so it is part of go test ./...
//
// A file's name begins with its subject, and the helpers of a subject are in its setup file:
//
//   - protocol: what clients expect of the APIs that write and read the log, checked on bare connections;
//   - groups: consumer groups, with real clients;
//   - security: TLS, logins and ACLs.
package integration
